export type SystemName = "raft-meta" | "etcd" | "ZooKeeper";

/** The client operations that the workloads need. */
export interface Store {
  put(key: string, value: Buffer): Promise<unknown>;
  /** Linearizable. */
  get(key: string): Promise<Buffer | undefined>;
  /** Returns the new version. Throws if the key does not have `version`, where 0 means absent. */
  compareAndSwap(key: string, value: Buffer, version: number): Promise<number>;
  /** Reads every record under the prefix, and returns how many there are. */
  list(prefix: string): Promise<number>;
  /** Resolves once the watch is registered. The watch lasts until `close`. */
  watch(prefix: string, onEvents: (count: number) => void): Promise<void>;
  /** Returns a function that acquires the lock `name` and resolves to a release function. */
  createLockContender(name: string): Promise<() => Promise<() => Promise<unknown>>>;
  close(): Promise<void>;
}

export interface Server {
  /** The client port, as host:port. */
  readonly address: string;
  signal(signal: NodeJS.Signals): void;
}

/** Three running nodes of one system. */
export interface Deployment {
  /** Waits until all three nodes serve, and returns them with the leader first. */
  waitForServers(): Promise<[Server, Server, Server]>;
  close(): Promise<void>;
}

/** One gRPC request, which h2load sends repeatedly. */
export interface UnaryCall {
  readonly path: string;
  readonly message: Buffer;
}

/** A system that is driven from this process. */
export interface GrpcDeployment extends Deployment {
  connect(server: Server): Promise<Store>;
}
