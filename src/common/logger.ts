type LogMethod = (fields: object, message: string) => void;

/** The subset of pino's logger that library code uses. Put user-supplied text in `fields`, never in `message`. */
export interface Logger {
  readonly debug: LogMethod;
  readonly info: LogMethod;
  readonly warn: LogMethod;
  readonly error: LogMethod;
}
