import { randomBytes } from "node:crypto";
import type { Logger } from "pino";
import { startAdminPort } from "../../admin-api/admin-port.ts";
import type { AdminContext } from "../../admin-api/context.ts";
import { startFourLetterPort } from "../../admin-api/four-letter-port.ts";
import { NodeTimings } from "../../admin-api/metrics/node-timings.ts";
import { parseAddress } from "../../common/address.ts";
import { systemClock } from "../../common/clock.ts";
import type { Config } from "../../config/schema.ts";
import { formatEffectiveConfig } from "../../config/show.ts";
import { createBackupService } from "../../grpc-api/backup-service.ts";
import { startClientPort } from "../../grpc-api/client-port.ts";
import { createPipelineService } from "../../grpc-api/pipeline/pipeline-service.ts";
import type { RandomSource } from "../../node/interfaces/environment.ts";
import { type MetaNode, startNode } from "../../node/node.ts";
import { BackupSchedule } from "../../backup/backup-schedule.ts";
import { exportLines } from "../../offline/databend/export-lines.ts";
import { streamBackupParts } from "../../backup/member-snapshot.ts";
import { PeerNetwork } from "../../peer/peer-network.ts";
import { type PeerServer, startPeerServer } from "../../peer/peer-server.ts";
import { openDataDirectory } from "../../storage/directory/data-directory.ts";
import { resolvePaths, resolveRoots } from "../../storage/directory/layout.ts";
import { decodeSnapshot, encodeSnapshot } from "../../storage/snapshot/snapshot-format.ts";
import { RequestStats } from "../../metrics/request-stats.ts";
import { VERSION } from "../version.ts";
import type { Credentials } from "./credentials.ts";
import { runFence } from "./fence.ts";
import { getDirectoryLocation, getNodeSettings } from "./settings.ts";

const systemRandomSource: RandomSource = { fraction: Math.random, id: () => randomBytes(8).toString("hex") };

/**
 * Wires one node to its data directory and its ports. The admin, four-letter and Raft ports stay open for the life of
 * the process. The data directory, the node and the client port are reopened whenever the node requests a restart.
 */
export class Server {
  /** `undefined` while the data directory is being opened or closed. */
  node: MetaNode | undefined;
  readonly #config: Config;
  readonly #credentials: Credentials;
  readonly #logger: Logger;
  readonly #stats: RequestStats;
  readonly #timings = new NodeTimings();
  readonly #network: PeerNetwork;
  readonly #stopController = new AbortController();

  constructor(config: Config, credentials: Credentials, logger: Logger) {
    this.#config = config;
    this.#credentials = credentials;
    this.#logger = logger;
    this.#stats = new RequestStats(logger);
    this.#network = new PeerNetwork({ security: credentials.peerSecurity, decodeSnapshot, logger });
  }

  get stopSignal(): AbortSignal {
    return this.#stopController.signal;
  }

  stop(): void {
    this.#stopController.abort();
  }

  /** Resolves after `stop`, once every resource is closed. Calls `onListening` when all ports first listen. */
  async run(onListening: () => void): Promise<void> {
    const resources = new AsyncDisposableStack();
    try {
      resources.adopt(this.#network, closeResource);
      // Open the admin ports first, so that liveness probes succeed while the data directory is being opened.
      await this.#openAdminPorts(resources);
      const raftPort = resources.adopt(await this.#openRaftPort(), closeResource);
      await this.#runNode(raftPort, onListening);
      while (!this.stopSignal.aborted)
        await this.#runNode(raftPort, () => this.#logger.info({}, "restarted"));
    } finally {
      this.stop();
      await disposeResources(resources);
    }
  }

  async #openAdminPorts(resources: AsyncDisposableStack): Promise<void> {
    const config = this.#config;
    const { raft_config: raft, four_letter: fourLetter } = config;
    const paths = resolvePaths(resolveRoots(getDirectoryLocation(config)));
    const context: AdminContext = {
      getNode: () => this.node,
      access: this.#credentials.access,
      stats: this.#stats,
      timings: this.#timings,
      peerTraffic: this.#network.traffic,
      logger: this.#logger,
      version: VERSION,
      settings: {
        id: raft.id,
        clientPort: parseAddress(config.grpc_api_address).port,
        heartbeatMs: raft.heartbeat_interval,
        stateDirectory: paths.state,
        logDirectory: paths.log,
      },
      getConfigText: () => formatEffectiveConfig({ ...config, users: this.#credentials.users }),
    };
    const hostNames = [...config.admin_api_hosts, raft.raft_advertise_host, config.grpc_api_advertise_host];
    resources.adopt(
      await startAdminPort(context, {
        address: parseAddress(config.admin_api_address),
        tls: this.#credentials.tls.admin,
        hostNames: hostNames.filter((name) => name !== ""),
      }),
      closeResource,
    );
    if (fourLetter.address === "") return;
    resources.adopt(
      await startFourLetterPort(context, {
        address: parseAddress(fourLetter.address),
        whitelist: fourLetter.whitelist,
      }),
      closeResource,
    );
  }

  #openRaftPort(): Promise<PeerServer> {
    const { raft_listen_host: host, raft_api_port: port } = this.#config.raft_config;
    return startPeerServer({
      address: { host, port },
      security: this.#credentials.peerSecurity,
      encodeSnapshot,
      traffic: this.#network.traffic,
      responseStreams: this.#network.responseStreams,
      logger: this.#logger,
    });
  }

  /** Returns after `stop` or when the node requests a restart. Throws if the node fails. */
  async #runNode(raftPort: PeerServer, onListening: () => void): Promise<void> {
    const config = this.#config;
    const logger = this.#logger;
    const stopRequest: PromiseWithResolvers<void> = Promise.withResolvers();
    const failures: unknown[] = [];
    const resources = new AsyncDisposableStack();
    const attachNode = (node: MetaNode | undefined) => {
      this.node = node;
      raftPort.attach(node?.peerHandler);
      this.#network.attach(node?.peerHandler);
    };
    try {
      const disk = resources.adopt(
        await openDataDirectory({ ...getDirectoryLocation(config), id: config.raft_config.id, logger }),
        closeResource,
      );
      await this.#credentials.loadTokenKeyFrom(config.raft_config.raft_dir);
      const node = await startNode(
        {
          disk,
          network: this.#network,
          clock: systemClock,
          random: systemRandomSource,
          logger,
          timings: this.#timings,
          fence: (ids) => runFence(config.watchdog, ids, logger, this.stopSignal),
          restart: () => stopRequest.resolve(),
          fail: (error) => {
            failures.push(error);
            stopRequest.resolve();
          },
        },
        getNodeSettings(config),
      );
      const backups = config.backup.dir ? new BackupSchedule(node, config.backup, logger) : undefined;
      resources.defer(async () => {
        await Promise.all([backups?.stop(), node.stop()]).finally(() => attachNode(undefined));
      });
      resources.adopt(await this.#openClientPort(node), closeResource);
      // A node that was stopped during a slow start must not bootstrap or join a cluster.
      if (this.stopSignal.aborted) return;
      attachNode(node);
      node.start();
      onListening();

      // Transfer leadership while the client port is still open, so that in-flight calls reach the new leader.
      const transferLeadership = () =>
        void node.relinquishLeadership().then(stopRequest.resolve, stopRequest.reject);
      this.stopSignal.addEventListener("abort", transferLeadership);
      // Otherwise the listener would retain every replaced node, with its caches.
      resources.defer(() => this.stopSignal.removeEventListener("abort", transferLeadership));
      await stopRequest.promise;
    } finally {
      await disposeResources(resources);
    }
    // Checked after disposal, because the final flush can also fail.
    if (failures.length > 0) throw failures[0];
  }

  #openClientPort(node: MetaNode) {
    const maxMessageBytes = this.#config.grpc_api_max_message_size;
    const dependencies = { node, access: this.#credentials.access, stats: this.#stats, maxMessageBytes };
    return startClientPort({
      ...dependencies,
      address: parseAddress(this.#config.grpc_api_address),
      tls: this.#credentials.tls.grpc,
      exportLines: (snapshot) => exportLines(snapshot, node.id),
      services: [
        createPipelineService(dependencies),
        createBackupService({ ...dependencies, backupParts: (request) => streamBackupParts(node, request) }),
      ],
    });
  }
}

function closeResource(resource: { close(): Promise<void> | void }): Promise<void> | void {
  return resource.close();
}

/**
 * Disposes of every resource, in reverse order, and throws the first failure. `AsyncDisposableStack` nests several
 * failures in `SuppressedError`s, which would hide the message of a `MetaError` from the operator.
 */
async function disposeResources(resources: AsyncDisposableStack): Promise<void> {
  try {
    await resources.disposeAsync();
  } catch (error) {
    let firstError = error;
    while (firstError instanceof SuppressedError) firstError = firstError.suppressed;
    throw firstError;
  }
}
