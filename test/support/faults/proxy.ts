import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

/**
 * Forwards the connections that one node opens to another. Blocking behaves like a real partition: no connection is
 * refused or closed, and data sent meanwhile is delivered after `heal` if the connection is still open.
 */
export class Proxy {
  /** Applies to each direction. */
  delayMs = 0;
  readonly #server = createServer({ noDelay: true, allowHalfOpen: true }, (socket) => this.#accept(socket));
  readonly #sockets = new Set<Socket>();
  readonly #targetPort: number;
  #unblocked: PromiseWithResolvers<void> | undefined;

  private constructor(targetPort: number) {
    this.#targetPort = targetPort;
  }

  static async listen(targetPort: number): Promise<Proxy> {
    const proxy = new Proxy(targetPort);
    await once(proxy.#server.listen(0, "127.0.0.1"), "listening");
    return proxy;
  }

  get port(): number {
    return (this.#server.address() as AddressInfo).port;
  }

  get isBlocked(): boolean {
    return this.#unblocked !== undefined;
  }

  block(): void {
    this.#unblocked ??= Promise.withResolvers<void>();
  }

  heal(): void {
    this.delayMs = 0;
    this.#unblocked?.resolve();
    this.#unblocked = undefined;
  }

  close(): void {
    this.#server.close();
    for (const socket of this.#sockets) socket.destroy();
  }

  #accept(client: Socket): void {
    const target = connect({ host: "127.0.0.1", port: this.#targetPort, noDelay: true, allowHalfOpen: true });
    this.#forward(client, target);
    this.#forward(target, client);
  }

  /** HTTP/2 flow control bounds the data that is queued here. */
  #forward(source: Socket, sink: Socket): void {
    let delivered = Promise.resolve();
    const deliver = (action: () => void) => {
      const delay = this.delayMs > 0 && sleep(this.delayMs);
      delivered = delivered.then(async () => {
        await delay;
        await this.#unblocked?.promise;
        action();
      });
    };
    this.#sockets.add(source);
    source.on("data", (chunk) => deliver(() => sink.write(chunk)));
    source.on("end", () => deliver(() => sink.end()));
    source.on("error", () => deliver(() => sink.destroy()));
    source.on("close", () => this.#sockets.delete(source));
  }
}
