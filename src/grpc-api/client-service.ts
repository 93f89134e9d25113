import type { GrpcService } from "../transport/route-calls.ts";

/** One of the services on the client port. */
export type ClientService = GrpcService & {
  /** The service's proto file, for reflection: absolute, or relative to `proto/`. */
  readonly protoFile: string;
  /** Ends the service's streams. Called before the port closes. */
  close(): void;
};
