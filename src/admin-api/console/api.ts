class ApiError extends Error {
  /** The HTTP status code, or 0 if no response arrived. */
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export interface RequestOptions {
  readonly method?: "HEAD" | "PUT" | "POST" | "DELETE";
  readonly query?: Record<string, string | number | boolean | undefined>;
  readonly body?: BodyInit;
  readonly signal?: AbortSignal;
  readonly timeoutMs?: number;
}

/** Kept in memory only, so the password is discarded when the page unloads. */
let login: { user: string; header: string } | undefined;

export const getSignedInUser = () => login?.user;

export function setLogin(credentials: { user: string; password: string } | undefined): void {
  const encodeBase64 = (text: string) => btoa(String.fromCharCode(...new TextEncoder().encode(text)));
  login = credentials && {
    user: credentials.user,
    header: `Basic ${encodeBase64(`${credentials.user}:${credentials.password}`)}`,
  };
}

export function hasHttpStatus(error: unknown, status: number): boolean {
  return error instanceof ApiError && error.status === status;
}

export async function sendRequest(path: string, options: RequestOptions = {}): Promise<Response> {
  const { method, query = {}, body, signal, timeoutMs = 15_000 } = options;
  const parameters = Object.entries(query).flatMap(([name, value]) =>
    value === undefined ? [] : [[name, String(value)]],
  );
  const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, {
    method,
    body,
    headers: login ? { authorization: login.header } : {},
    // Prevents the browser from showing its own password prompt and from caching credentials.
    credentials: "omit",
    signal: AbortSignal.any([AbortSignal.timeout(timeoutMs), ...(signal ? [signal] : [])]),
  }).catch(() => {
    const unknownOutcomeNote = method && method !== "HEAD" ? " The change may have been made." : "";
    throw new ApiError(0, `the node did not respond.${unknownOutcomeNote}`);
  });
  if (!response.ok)
    throw new ApiError(response.status, (await response.text()).trim() || response.statusText);
  return response;
}

export async function fetchJson<Body>(path: string, options?: RequestOptions): Promise<Body> {
  return (await (await sendRequest(path, options)).json()) as Body;
}

/** Calls `poll` until `signal` aborts, waiting `intervalMs` between calls. Skips calls while the tab is hidden. */
export async function pollUntilAborted(
  signal: AbortSignal,
  intervalMs: number,
  poll: () => Promise<void>,
): Promise<void> {
  while (!signal.aborted) {
    if (!document.hidden) await poll();
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
  }
}

export function downloadFile(name: string, content: Blob): void {
  const href = URL.createObjectURL(content);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}
