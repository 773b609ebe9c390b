import { forgetHandlerEnd } from "../common/arrival-clock.js";
import type { Limits } from "../common/limits.js";
import type { Load } from "../flow/load.js";
import type { Inbox } from "./inbox.js";
import type { InboxMessage } from "./inbox-message.js";
import type { MessageLoop } from "./message-loop.js";
import type { SlowHandlers } from "./slow-handlers.js";

/** Where an inbox reports. `isHeard` means that a caller or an onError gets the error too. */
export interface InboxEvents {
  handlerError(endpoint: string, error: unknown, isHeard: boolean, message?: InboxMessage): void;
  slowHandler(endpoint: string, durationMs: number, content: unknown, isRunning?: boolean): void;
  warning(text: string): void;
}

/** Whoever has an inbox: the Dispatcher, a family, or an endpoint's thread. */
export interface InboxDelegate {
  readonly env: object;
  readonly limits: Pick<Limits, "maxRunningHandlers" | "slowHandlerMs">;
  readonly crowded: Load;
  readonly events: InboxEvents;
  readonly loop: MessageLoop;
  readonly slowHandlers?: SlowHandlers;
  /** Called when the endpoint has called `context.stop()`. */
  stopRequested(inbox: Inbox): void;
  /** Called, perhaps more than once, when the inbox has stopped and owes no reply. */
  retired(inbox: Inbox): void;
}

/** Reports a handler that held its slot too long, unless it was reported while it ran. */
export function reportIfSlow({ limits, events }: InboxDelegate, message: InboxMessage, heldMs: number): void {
  if (heldMs <= limits.slowHandlerMs || message.isReportedSlow) return;
  events.slowHandler(message.endpoint, heldMs, message.content);
  forgetHandlerEnd();
}
