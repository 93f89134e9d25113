import { assertDefined } from "../common/assert.ts";
import { MetaError, getErrorMessage } from "../common/errors.ts";
import { loadService } from "../grpc/proto-files.ts";
import { BACKUP_PROTO, BACKUP_SERVICE, type BackupPart, type BackupRequest } from "../protocol/backup.ts";
import type { ClientService } from "./client-service.ts";
import { RpcMiddleware, type ServiceDependencies } from "./meta-service/rpc-middleware.ts";

export interface BackupServiceDependencies extends ServiceDependencies {
  readonly backupParts: (request: BackupRequest) => AsyncIterable<BackupPart>;
}

export function createBackupService(dependencies: BackupServiceDependencies): ClientService {
  const method = assertDefined(
    loadService(BACKUP_PROTO, BACKUP_SERVICE, { defaults: true }).Take,
    "the RPC Take",
  );
  const decodeRequest = (bytes: Buffer): BackupRequest => {
    try {
      return method.requestDeserialize(bytes) as BackupRequest;
    } catch (error) {
      throw new MetaError("INVALID_ARGUMENT", `cannot read the BackupRequest: ${getErrorMessage(error)}.`);
    }
  };
  const middleware = new RpcMiddleware(dependencies);
  const takeBackup = middleware.wrapServerStreaming(
    { kind: "cluster", name: "Backup" },
    async (call, request, caller) => {
      caller.checkAdmin("take a backup");
      for await (const part of dependencies.backupParts(decodeRequest(request))) {
        if (!call.send(method.responseSerialize(part))) await call.waitUntilWritable();
      }
      call.end();
    },
  );
  return {
    protoFile: BACKUP_PROTO,
    name: BACKUP_SERVICE,
    handlers: { Take: takeBackup },
    close: () => middleware.endStreams(),
  };
}
