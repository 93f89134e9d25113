import { Metadata, type Client, type ServiceError } from "@grpc/grpc-js";
import { loadSync, type MessageTypeDefinition, type ServiceDefinition } from "@grpc/proto-loader";
import { formatAddress, parseAddress } from "../../common/address.ts";
import { assertDefined } from "../../common/assert.ts";
import { MetaError } from "../../common/errors.ts";
import { createChannelOptions } from "../../grpc/channel-options.ts";
import { openGrpcClient } from "../../grpc/client.ts";
import { PROTO_DIRECTORY } from "../../grpc/proto-files.ts";
import { parseMetaError, extractStatusDetails } from "../../grpc/status.ts";
import {
  DATABEND_VERSION,
  MAX_REPLY_BYTES,
  TOKEN_HEADER,
  UNCONFIRMED_HEADER,
  encodeVersionNumber,
} from "../../databend/version.ts";
import { getCredentials, getTlsOptions, unreachableError, type ClientPortFlags } from "./flags.ts";
import { NO_QUORUM_WARNING, printWarning } from "./output.ts";

const definitions = loadSync("meta.proto", {
  includeDirs: [PROTO_DIRECTORY],
  keepCase: true,
  longs: BigInt,
  defaults: true,
});
const metaService = definitions["meta.MetaService"] as ServiceDefinition;
const basicAuth = definitions["meta.BasicAuth"] as MessageTypeDefinition<object, object>;

/**
 * A connection to the client port that uses proto/meta.proto. Fields keep their proto names, and 64-bit integers are
 * bigints.
 */
export class MetaConnection {
  readonly client: Client;
  /** Carries the token once `logIn` has resolved. */
  readonly #metadata = new Metadata();
  readonly #flags: ClientPortFlags;
  readonly #address: string;

  constructor(flags: ClientPortFlags) {
    this.#flags = flags;
    this.#address = formatAddress(parseAddress(flags.grpcApiAddress));
    this.client = openGrpcClient(this.#address, getTlsOptions(flags), {
      ...createChannelOptions(MAX_REPLY_BYTES),
      // A member that is processing a large request may respond late to a keepalive ping.
      "grpc.keepalive_timeout_ms": flags.timeout,
    });
  }

  async logIn(): Promise<void> {
    const credentials = getCredentials(this.#flags) ?? { username: "root" };
    const { path, requestSerialize, responseDeserialize } = getMethod("Handshake");
    const call = this.client.makeBidiStreamRequest(
      path,
      requestSerialize,
      responseDeserialize,
      this.#createCallOptions(),
    );
    call.end({
      protocol_version: encodeVersionNumber(DATABEND_VERSION),
      payload: basicAuth.serialize(credentials),
    });
    try {
      for await (const { payload } of call as AsyncIterable<{ payload: Buffer }>) {
        this.#metadata.set(TOKEN_HEADER, payload);
      }
    } catch (error) {
      const failure = error as ServiceError;
      throw (
        parseMetaError(failure) ??
        unreachableError("--grpc-api-address", this.#address, extractStatusDetails(failure))
      );
    }
  }

  call<Reply>(name: string, request: object = {}): Promise<Reply> {
    const { path, requestSerialize, responseDeserialize } = getMethod(name);
    return new Promise((resolve, reject) => {
      const onResponse = (error: ServiceError | null, reply?: object) => {
        if (error) reject(this.#toMetaError(error, name === "Transaction"));
        else resolve(reply as Reply);
      };
      const options = this.#createCallOptions();
      this.client.makeUnaryRequest(
        path,
        requestSerialize,
        responseDeserialize,
        request,
        this.#metadata,
        options,
        onResponse,
      );
    });
  }

  /** A stream has no deadline: keepalive pings detect a dead server. The token is valid for every `service`. */
  async *stream<Item>(name: string, request: object = {}, service = metaService): AsyncGenerator<Item> {
    const { path, requestSerialize, responseDeserialize } = getMethod(name, service);
    const call = this.client.makeServerStreamRequest(
      path,
      requestSerialize,
      responseDeserialize,
      request,
      this.#metadata,
    );
    call.once("metadata", (headers: Metadata) => {
      if (headers.get(UNCONFIRMED_HEADER).length > 0) printWarning(NO_QUORUM_WARNING);
    });
    try {
      yield* call as AsyncIterable<Item>;
    } catch (error) {
      throw this.#toMetaError(error as ServiceError, false);
    } finally {
      call.on("error", () => undefined).cancel();
    }
  }

  #createCallOptions(): { deadline: number } {
    return { deadline: Date.now() + this.#flags.timeout };
  }

  #toMetaError(error: ServiceError, isWrite: boolean): MetaError {
    const serverError = parseMetaError(error);
    if (serverError) return serverError;
    const outcomeWarning = isWrite
      ? " The write may or may not have been applied: read the key to find out."
      : "";
    return new MetaError(
      "OUTCOME_UNKNOWN",
      `the call to ${this.#address} failed (${extractStatusDetails(error)}).${outcomeWarning}`,
    );
  }
}

function getMethod(name: string, service = metaService) {
  return assertDefined(service[name], `the RPC ${name}`);
}
