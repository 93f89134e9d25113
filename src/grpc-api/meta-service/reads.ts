import type { Caller } from "../../access/caller.ts";
import type { StateView } from "../../kv/interfaces.ts";
import type { NodeApi } from "../../node/interfaces/api.ts";
import { parseReadRequest } from "../../databend/read-request.ts";
import { StreamItem } from "../../databend/stream-item.ts";
import { getPrefixRange, type Key } from "../../protocol/key.ts";
import { validateKey } from "../../protocol/validate.ts";
import type { MessageReader } from "../../transport/message-reader.ts";
import type { RequestStats } from "../../metrics/request-stats.ts";
import type { ServerCall } from "../../transport/server-call.ts";
import type { RpcMiddleware } from "./rpc-middleware.ts";
import { createDecoder } from "./wire.ts";

const decodeRaftRequest = createDecoder("RaftRequest");
const decodeListRequest = createDecoder("KvListRequest");
const decodeGetManyRequest = createDecoder("KvGetManyRequest");

/** The three read RPCs. Each sends its headers only after the read barrier, so an earlier failure is trailers-only. */
export class ReadHandlers {
  readonly #node: NodeApi;
  readonly #itemsSent: RequestStats["itemsSent"];
  readonly #middleware: RpcMiddleware;

  constructor(node: NodeApi, stats: RequestStats, middleware: RpcMiddleware) {
    this.#node = node;
    this.#itemsSent = stats.itemsSent;
    this.#middleware = middleware;
  }

  serveKvReadV1(call: ServerCall, message: Buffer, caller: Caller): Promise<void> {
    const request = parseReadRequest(decodeRaftRequest(message).data);
    if (request.kind === "get") return this.#get(request.key, call, caller);
    if (request.kind === "getMany") return this.#getMany(request.keys, call, caller);
    return this.#list(request.prefix, undefined, call, caller);
  }

  serveKvList(call: ServerCall, message: Buffer, caller: Caller): Promise<void> {
    const { prefix, limit } = decodeListRequest(message);
    return this.#list(prefix, limit === undefined ? undefined : Number(limit), call, caller);
  }

  /** The client sends no key until it has received the response headers. */
  serveKvGetMany(call: ServerCall, requests: MessageReader, caller: Caller): Promise<void> {
    return this.#respondFromView(call, async (view) => {
      call.sendHeaders();
      for (;;) {
        const message = requests.take() ?? (await call.waitForCaller(requests.read()));
        if (!message) return;
        const { key } = decodeGetManyRequest(message);
        checkKey(key, caller);
        this.#itemsSent.mget++;
        if (!call.send(new StreamItem(key, view.get(key)))) await call.waitUntilWritable();
      }
    });
  }

  async #get(key: Key, call: ServerCall, caller: Caller): Promise<void> {
    checkKey(key, caller);
    await this.#node.ensureLinearizable();
    const item = new StreamItem(key, this.#node.state.get(key));
    this.#middleware.addLeaderHint(call);
    this.#itemsSent.get++;
    call.end(item);
  }

  #getMany(keys: readonly Key[], call: ServerCall, caller: Caller): Promise<void> {
    for (const key of keys) checkKey(key, caller);
    return this.#respondFromView(call, async (view) => {
      for (const key of keys) {
        this.#itemsSent.mget++;
        if (!call.send(new StreamItem(key, view.get(key)))) await call.waitUntilWritable();
      }
    });
  }

  #list(prefix: Key, limit: number | undefined, call: ServerCall, caller: Caller): Promise<void> {
    checkKey(prefix, caller);
    return this.#respondFromView(call, async (view) => {
      if (limit === 0) return;
      for await (const batch of view.list(getPrefixRange(prefix), limit)) {
        for (const { key, record } of batch) {
          this.#itemsSent.list++;
          if (!call.send(new StreamItem(key, record))) await call.waitUntilWritable();
        }
      }
    });
  }

  async #respondFromView(call: ServerCall, sendItems: (view: StateView) => Promise<void>): Promise<void> {
    await this.#node.ensureLinearizable();
    const view = this.#node.state.openView();
    try {
      this.#middleware.addLeaderHint(call);
      await sendItems(view);
      call.end();
    } finally {
      await view.close();
    }
  }
}

function checkKey(key: Key, caller: Caller): void {
  validateKey(key);
  caller.checkRead(key);
}
