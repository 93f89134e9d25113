import { MetaError, getErrorMessage } from "../../common/errors.ts";
import { loadProto } from "../../grpc/proto-files.ts";
import { type ClientMessage, PIPELINE_LOADER_OPTIONS, PIPELINE_PROTO } from "../../pipeline/messages.ts";
import { ValidatingReader } from "../../grpc/validating-reader.ts";

const MAX_FIELDS = 250_000;

// proto-loader uses its own version of protobufjs, whose decoders do not accept a `ValidatingReader`.
const clientMessageType = loadProto(PIPELINE_PROTO).lookupType("raftmeta.v1.ClientMessage");

/** Returns errors instead of throwing, because grpc-js would not send a thrown error's message to the client. */
export function decodeClientMessage(bytes: Buffer): ClientMessage | MetaError {
  try {
    return clientMessageType.toObject(
      new ValidatingReader(bytes, MAX_FIELDS).read(clientMessageType),
      PIPELINE_LOADER_OPTIONS,
    ) as ClientMessage;
  } catch (error) {
    if (error instanceof MetaError) return error;
    const remedy = "Encode it as raftmeta/v1/service.proto describes.";
    return new MetaError("INVALID_ARGUMENT", `a message is malformed (${getErrorMessage(error)}). ${remedy}`);
  }
}
