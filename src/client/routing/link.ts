import type { MetaError } from "../../common/errors.ts";
import type { Request, ServerMessage } from "../../pipeline/messages.ts";

/** One bidirectional pipeline stream to one member. */
export interface Link {
  send(request: Request): void;
  /** Releases the stream's resources. No event is emitted afterwards. */
  close(): void;
}

/** No callback is called before `Dial` has returned. */
export interface LinkEvents {
  onMessage(message: ServerMessage): void;
  onClose(error: MetaError): void;
}

export type Dial = (address: string, events: LinkEvents) => Link;
