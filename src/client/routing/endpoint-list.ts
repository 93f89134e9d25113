import type { Clock } from "../../common/clock.ts";
import type { MetaError } from "../../common/errors.ts";

const INITIAL_BACKOFF_MS = 25;
const MAX_BACKOFF_MS = 1000;

interface Failure {
  readonly error: MetaError;
  readonly backoffMs: number;
  readonly retryAtMs: number;
}

/** The configured and discovered member addresses, with the last failure and the backoff of each. */
export class EndpointList {
  readonly #configuredAddresses: readonly string[];
  readonly #clock: Clock;
  readonly #failures = new Map<string, Failure>();
  #addresses: readonly string[];

  constructor(endpoints: readonly string[], clock: Clock) {
    this.#addresses = this.#configuredAddresses = [...new Set(endpoints)];
    this.#clock = clock;
  }

  /** Sorted by retry time, so addresses without a failure come first. */
  get addresses(): string[] {
    const getRetryTime = (address: string) => this.#failures.get(address)?.retryAtMs ?? 0;
    return this.#addresses.toSorted((a, b) => getRetryTime(a) - getRetryTime(b));
  }

  isConfigured(address: string): boolean {
    return this.#configuredAddresses.includes(address);
  }

  setDiscoveredAddresses(memberAddresses: readonly string[]): void {
    this.#addresses = [...new Set([...this.#configuredAddresses, ...memberAddresses])];
    for (const address of this.#failures.keys()) {
      if (!this.#addresses.includes(address)) this.#failures.delete(address);
    }
  }

  canDial(address: string): boolean {
    return this.#clock.monotonicMs() >= (this.#failures.get(address)?.retryAtMs ?? -Infinity);
  }

  getLastError(address: string): MetaError | undefined {
    return this.#failures.get(address)?.error;
  }

  recordFailure(address: string, error: MetaError): void {
    const previousBackoffMs = this.#failures.get(address)?.backoffMs;
    const backoffMs =
      previousBackoffMs === undefined ? INITIAL_BACKOFF_MS : Math.min(previousBackoffMs * 2, MAX_BACKOFF_MS);
    this.#failures.set(address, { error, backoffMs, retryAtMs: this.#clock.monotonicMs() + backoffMs });
  }

  recordSuccess(address: string): void {
    this.#failures.delete(address);
  }
}
