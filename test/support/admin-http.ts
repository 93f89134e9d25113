import { once } from "node:events";
import { request as httpRequest, type IncomingMessage, type RequestOptions } from "node:http";
import { connect } from "node:net";
import { buffer, text } from "node:stream/consumers";
import { parseAddress } from "../../src/common/address.ts";

/** Unlike `fetch`, sends `path` and the headers exactly as given. */
export async function sendHttpRequest(
  address: string,
  path: string,
  options: RequestOptions & { body?: string | Buffer } = {},
) {
  const request = httpRequest({ ...parseAddress(address), path, agent: false, ...options });
  // A server that rejects the request may close the connection before the body is sent.
  request.on("error", () => undefined).end(options.body);
  const [response] = (await once(request, "response")) as [IncomingMessage];
  const bytes = await buffer(response);
  return {
    status: response.statusCode,
    headers: response.headers,
    bytes,
    text: bytes.toString(),
    json: () => JSON.parse(bytes.toString()),
  };
}

/** Equivalent to `echo word | nc host port`. */
export function sendFourLetterWord(address: string, request: string | Buffer): Promise<string> {
  return text(connect(parseAddress(address)).end(request));
}

/** Parses the `name<separator>value` lines of `responseText`. */
export function parseResponseFields(responseText: string, separator: string): Record<string, string> {
  const splitLine = (line: string) => [
    line.split(separator, 1)[0],
    line.slice(line.indexOf(separator) + separator.length),
  ];
  return Object.fromEntries(
    responseText
      .split("\n")
      .filter((line) => line.includes(separator))
      .map(splitLine),
  );
}

/** Returns the samples of a Prometheus scrape, keyed by metric name with labels. */
export function parseMetricSamples(scrape: string): Record<string, number> {
  const samples = Object.entries(parseResponseFields(scrape.replace(/^#.*/gm, ""), " "));
  return Object.fromEntries(samples.map(([name, value]) => [name, Number(value)]));
}
