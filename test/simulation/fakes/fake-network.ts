import { MetaError } from "../../../src/common/errors.ts";
import type { Row } from "../../../src/kv/mvcc/row-store.ts";
import type { Snapshot } from "../../../src/node/interfaces/disk.ts";
import type {
  Network,
  PeerHandler,
  PeerMessage,
  MessageHeader,
} from "../../../src/node/interfaces/network.ts";
import { formatMessage } from "./format-message.ts";
import type { FakeProcess } from "./fake-process.ts";
import type { Simulation } from "./simulation.ts";

/** The network's view of a machine. */
export interface Host {
  readonly name: string;
  /** A host without power does not refuse connections, so its callers time out. */
  readonly powered: boolean;
  /** Undefined while no process listens on the Raft port. */
  readonly port: Port | undefined;
  /** Called for every sent message, including those that will be lost. */
  onSend?(header: MessageHeader, message: PeerMessage): void;
}

export interface Port {
  readonly process: FakeProcess;
  readonly handler: PeerHandler;
}

export interface Packet {
  readonly from: Host;
  readonly to: Host;
  readonly header: MessageHeader;
  readonly message: PeerMessage;
}

export interface HeldPackets {
  readonly packets: readonly Packet[];
  /** Stops holding new packets. The packets that are already held stay undelivered. */
  stopHolding(): void;
  /** Calls `stopHolding`, and delivers the held packets even over disconnected links. */
  release(): void;
}

export const NO_NETWORK_FAULTS = {
  latencyMs: 0.5,
  lossProbability: 0,
  duplicationProbability: 0,
  /** The probability that a message takes up to `maxReorderDelayMs`, so that later messages overtake it. */
  reorderProbability: 0,
  maxReorderDelayMs: 2000,
  snapshotChunkDelayMs: 1,
  /** The probability, per chunk, that a snapshot stream fails. */
  snapshotFailureProbability: 0,
};

const SNAPSHOT_TIMEOUT_MS = 3000;

export class FakeNetwork {
  faults = { ...NO_NETWORK_FAULTS };
  readonly #simulation: Simulation;
  readonly #hosts = new Map<string, Host>();
  readonly #links = new Map<Host, Map<Host, { isDisconnected: boolean; lastArrivalMs: number }>>();
  readonly #holdFilters = new Map<(packet: Packet) => boolean, Packet[]>();

  constructor(simulation: Simulation) {
    this.#simulation = simulation;
  }

  assignAddress(address: string, host: Host): void {
    this.#hosts.set(address, host);
  }

  unassignAddress(address: string, host: Host): void {
    if (this.#hosts.get(address) === host) this.#hosts.delete(address);
  }

  /** Disconnects the link in the direction `from` -> `to` only. */
  disconnect(from: Host, to: Host): void {
    this.#getLink(from, to).isDisconnected = true;
  }

  disconnectBothWays(a: Host, b: Host): void {
    this.disconnect(a, b);
    this.disconnect(b, a);
  }

  reconnect(from: Host, to: Host): void {
    this.#getLink(from, to).isDisconnected = false;
  }

  heal(): void {
    for (const links of this.#links.values()) for (const link of links.values()) link.isDisconnected = false;
  }

  holdPackets(matches: (packet: Packet) => boolean): HeldPackets {
    const packets: Packet[] = [];
    const stopHolding = () => void this.#holdFilters.delete(matches);
    this.#holdFilters.set(matches, packets);
    return {
      packets,
      stopHolding,
      release: () => {
        stopHolding();
        for (const packet of packets.splice(0)) this.deliver(packet);
      },
    };
  }

  deliver({ from, to, header, message }: Packet): void {
    const port = to.port;
    port?.process.schedule(this.#computeDelayMs(from, to), () => {
      this.#simulation.trace?.(`${to.name} <- ${from.name} ${formatMessage(message)}`);
      port.handler.receive(header, message);
    });
  }

  /** Reports "connection refused" for `address` to each of `observers` that is connected to it in both directions. */
  refuseConnections(address: string, observers: Iterable<Host> = this.#hosts.values()): void {
    const refusingHost = this.#hosts.get(address);
    for (const host of observers) {
      if (
        !refusingHost ||
        host === refusingHost ||
        this.#getLink(host, refusingHost).isDisconnected ||
        this.#getLink(refusingHost, host).isDisconnected
      )
        continue;
      const port = host.port;
      port?.process.schedule(3 * this.#computeDelayMs(refusingHost, host), () =>
        port.handler.onConnectionRefused(address),
      );
    }
  }

  /** Returns the `Network` implementation for `process` on `host`. */
  attach(host: Host, process: FakeProcess): Network {
    return {
      send: (address, header, message) => {
        if (process.alive) this.#send(host, address, header, message);
      },
      call: async (address, request, timeoutMs) => {
        const text = JSON.stringify(request);
        const response = await this.#call(host, process, address, timeoutMs, async (port, to) => {
          this.#simulation.trace?.(`${to.name} <- ${host.name} call ${text}`);
          return JSON.stringify((await port.handler.handleRequest(JSON.parse(text), host.name)) ?? null);
        });
        return JSON.parse(response) as unknown;
      },
      pullSnapshot: (address, header, minIndex) =>
        this.#pullSnapshot(host, process, address, header, minIndex),
    };
  }

  #send(from: Host, address: string, header: MessageHeader, message: PeerMessage): void {
    const { random } = this.#simulation;
    from.onSend?.(header, message);
    const to = this.#hosts.get(address);
    if (!to?.powered || this.#isLost(from, to)) return;
    if (!to.port) return random.drawBoolean(0.2) ? this.refuseConnections(address, [from]) : undefined;
    const packet = { from, to, header, message };
    for (const [matches, packets] of this.#holdFilters) if (matches(packet)) return void packets.push(packet);
    this.deliver(packet);
    if (random.drawBoolean(this.faults.duplicationProbability)) this.deliver(packet);
  }

  /** Simulates one request and its response, either of which may be lost. */
  #call<T>(
    from: Host,
    caller: FakeProcess,
    address: string,
    timeoutMs: number,
    handleRequest: (port: Port, to: Host) => Promise<T>,
  ): Promise<T> {
    return new Promise((resolve, reject) => {
      if (!caller.alive) return;
      const to = this.#hosts.get(address);
      const port = to?.port;
      if (!to || !port || this.#getLink(from, to).isDisconnected) {
        const isRefused = to?.powered && !this.#getLink(from, to).isDisconnected;
        const error = new MetaError("UNAVAILABLE", `cannot connect to ${address}`);
        return void caller.schedule(isRefused ? this.faults.latencyMs : timeoutMs, () => reject(error));
      }
      const failWithUnknownOutcome = () =>
        reject(new MetaError("OUTCOME_UNKNOWN", `${address} did not respond`));
      const cancelTimeout = caller.schedule(timeoutMs, failWithUnknownOutcome);
      const reply = (settle: () => void) => {
        removeExitListener();
        if (this.#isLost(to, from)) return;
        caller.schedule(this.#computeDelayMs(to, from), () => {
          cancelTimeout();
          settle();
        });
      };
      const removeExitListener = port.process.onExit(() => to.powered && reply(failWithUnknownOutcome));
      if (this.#isLost(from, to)) return;
      port.process.schedule(this.#computeDelayMs(from, to), () => {
        handleRequest(port, to).then(
          (value) => port.process.alive && reply(() => resolve(value)),
          (error: unknown) => {
            if (!(error instanceof MetaError)) this.#simulation.scheduler.abort(error);
            else if (port.process.alive) reply(() => reject(new MetaError(error.code, error.message)));
          },
        );
      });
    });
  }

  async #pullSnapshot(
    from: Host,
    receiver: FakeProcess,
    address: string,
    header: MessageHeader,
    index: number,
  ): Promise<Snapshot> {
    const { random } = this.#simulation;
    const callServer = <T>(handleRequest: (port: Port) => Promise<T>) =>
      this.#call(from, receiver, address, SNAPSHOT_TIMEOUT_MS, handleRequest);
    const createStreamError = () =>
      new MetaError("UNAVAILABLE", `the snapshot stream from ${address} failed`);
    const { source, server } = await callServer(async (port) => ({
      source: await port.handler.serveSnapshot(header, index),
      server: port,
    }));
    const closeSource = () => {
      removeExitListener();
      server.process.schedule(this.faults.latencyMs, () =>
        this.#simulation.scheduler.spawn(() => source.close()),
      );
    };
    const removeExitListener = receiver.onExit(closeSource);
    const chunks = source.rows[Symbol.asyncIterator]();
    const next = async (): Promise<IteratorResult<Row[]>> => {
      await receiver.sleep(this.faults.snapshotChunkDelayMs);
      if (random.drawBoolean(this.faults.snapshotFailureProbability)) throw createStreamError();
      return callServer((port) => (port === server ? chunks.next() : Promise.reject(createStreamError())));
    };
    return {
      checkpoint: source.checkpoint,
      rows: { [Symbol.asyncIterator]: () => ({ next }) },
      close: () => Promise.resolve(closeSource()),
    };
  }

  #isLost(from: Host, to: Host): boolean {
    return (
      this.#getLink(from, to).isDisconnected ||
      this.#simulation.random.drawBoolean(this.faults.lossProbability)
    );
  }

  /**
   * Messages on one link arrive in order, as on a TCP connection, except for those that `reorderProbability` selects.
   */
  #computeDelayMs(from: Host, to: Host): number {
    const { random, nowMs } = this.#simulation;
    const { latencyMs, reorderProbability, maxReorderDelayMs } = this.faults;
    if (random.drawBoolean(reorderProbability)) return random.logUniform(latencyMs, maxReorderDelayMs);
    const link = this.#getLink(from, to);
    link.lastArrivalMs = Math.max(link.lastArrivalMs + 0.001, nowMs + latencyMs * random.uniform(0.5, 1.5));
    return link.lastArrivalMs - nowMs;
  }

  #getLink(from: Host, to: Host) {
    let links = this.#links.get(from);
    if (!links) this.#links.set(from, (links = new Map()));
    let link = links.get(to);
    if (!link) links.set(to, (link = { isDisconnected: false, lastArrivalMs: 0 }));
    return link;
  }
}
