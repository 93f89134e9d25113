import type { handleBidiStreamingCall } from "@grpc/grpc-js";
import { loadSync, type PackageDefinition } from "@grpc/proto-loader";
import { ReflectionService } from "@grpc/reflection";
import descriptor, { type IDescriptorProto, type IFileDescriptorProto } from "protobufjs/ext/descriptor.js";
import { PROTO_DIRECTORY } from "../grpc/proto-files.ts";
import type { GrpcService } from "../transport/route-calls.ts";

/** Server reflection, v1 and v1alpha, so that tools like grpcurl need no copy of these files. */
export function createReflectionServices(protoFiles: string[]): GrpcService[] {
  const definitions = loadSync(protoFiles, { includeDirs: [PROTO_DIRECTORY], keepCase: true });
  // Every type lists the descriptors of all the files.
  const [anyType] = Object.values(definitions).filter((definition) => "format" in definition);
  const fileDescriptorProtos = (anyType?.fileDescriptorProtos as Buffer[]).map(repairFile);

  const services: GrpcService[] = [];
  new ReflectionService({ all: { ...anyType, fileDescriptorProtos } } as PackageDefinition).addToServer({
    addService(definition, { ServerReflectionInfo: handler }) {
      services.push({
        definition,
        implementation: { ServerReflectionInfo: withBackpressure(handler as Handler) },
      });
    },
  });
  return services;
}

type Handler = handleBidiStreamingCall<unknown, unknown>;

/** Without this, @grpc/reflection queues responses without limit for a client that sends requests and never reads. */
function withBackpressure(handler: Handler): Handler {
  return (call) => {
    handler(call);
    call.on("drain", () => call.resume());
    call.on("data", () => {
      if (call.writableNeedDrain) call.pause();
    });
  };
}

/** Fixes two protobufjs descriptor bugs for which Go's protobuf library, used by grpcurl, rejects the whole file. */
function repairFile(bytes: Buffer): Buffer {
  const file = descriptor.FileDescriptorProto.decode(bytes);
  (file as IFileDescriptorProto).messageType?.forEach(repairMessage);
  return Buffer.from(descriptor.FileDescriptorProto.encode(file).finish());
}

function repairMessage({ reservedRange = [], nestedType = [], field: fields = [] }: IDescriptorProto): void {
  // The end of a reserved range must be exclusive, but protobufjs writes it as inclusive.
  for (const range of reservedRange) range.end = (range.end ?? 0) + 1;
  // The entries of the map `chunk_sizes` must be named ChunkSizesEntry.
  for (const entry of nestedType.filter(({ options }) => options?.mapEntry)) {
    const name = `${(entry.name ?? "").replace(/_+(.)/g, (_match, letter: string) => letter.toUpperCase())}Entry`;
    for (const field of fields) if (field.typeName === entry.name) field.typeName = name;
    entry.name = name;
  }
  nestedType.forEach(repairMessage);
}
