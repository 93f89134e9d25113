import type { Clock } from "../../common/clock.ts";
import type { Dispatcher } from "../routing/dispatcher.ts";
import type { PendingCall, CallTracker } from "./call-tracker.ts";

/** The dependencies that all request types share. */
export interface RequestContext {
  readonly clock: Clock;
  readonly calls: CallTracker;
  readonly dispatcher: Dispatcher;
  /** The open lists and watches. */
  readonly streams: Set<PendingCall>;
}
