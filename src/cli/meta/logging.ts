import { join, resolve } from "node:path";
import { pino, type Logger } from "pino";
import rollingFile from "pino-roll";
import { configError, getErrorMessage } from "../../common/errors.ts";
import type { Config } from "../../config/schema.ts";
import type { LogLevel } from "../../config/setting.ts";

/** Lines are dropped once this many bytes are buffered for a full disk or an unread pipe. */
const MAX_BUFFERED_BYTES = 2 ** 20;

type LogSettings = Config["log"];

interface Sink {
  threshold: number;
  readonly write: (jsonLine: string) => void;
}

interface LogRecord {
  readonly time: string;
  readonly level: string;
  readonly msg: string;
}

const getLevelValue = (level: string): number => pino.levels.values[level] ?? Infinity;

/** The fields stay JSON-encoded, so that user-supplied text cannot forge a log line. */
function formatTextLine(jsonLine: string): string {
  const { time, level, msg, ...fields } = JSON.parse(jsonLine) as LogRecord;
  const details = Object.keys(fields).length > 0 ? ` ${JSON.stringify(fields)}` : "";
  return `${time} ${level.toUpperCase().padEnd(5)} ${JSON.stringify(msg).slice(1, -1)}${details}\n`;
}

function createSink(
  { level, format }: { level: LogLevel; format: string },
  write: (line: string) => void,
): Sink {
  return {
    threshold: getLevelValue(level),
    write: format === "json" ? write : (line) => write(formatTextLine(line)),
  };
}

function writeToStderr(line: string): void {
  if (process.stderr.writableLength < MAX_BUFFERED_BYTES) process.stderr.write(line);
}

async function openFileSink(settings: LogSettings["file"], nodeId: number): Promise<Sink> {
  const file = await rollingFile({
    file: join(resolve(settings.dir), `meta-${nodeId}.log`),
    frequency: "daily",
    dateFormat: "yyyy-MM-dd",
    size: `${settings.max_size}b`,
    limit: settings.limit > 0 ? { count: settings.limit, removeOtherLogFiles: true } : undefined,
    mkdir: true,
    // Write synchronously, so that the last lines before a crash are not lost.
    sync: true,
    maxLength: MAX_BUFFERED_BYTES,
  }).catch((error: unknown) => {
    throw configError(
      `cannot write logs to ${settings.dir} (${getErrorMessage(error)}). Set log_dir to a directory that this user may write.`,
    );
  });
  let isFailing = false;
  file.on("error", (error) => {
    if (!isFailing) writeToStderr(`meta: cannot write logs to ${settings.dir}: ${getErrorMessage(error)}\n`);
    isFailing = true;
  });
  file.on("write", () => (isFailing = false));
  return createSink(settings, (line) => file.write(line));
}

/** Assigning to the logger's `level` sets the level of every enabled sink. */
export async function openLogger(settings: LogSettings, nodeId: number): Promise<Logger> {
  const sinks = [
    ...(settings.file.on ? [await openFileSink(settings.file, nodeId)] : []),
    ...(settings.stderr.on ? [createSink(settings.stderr, writeToStderr)] : []),
  ];
  // Wrap the file stream: pino would flush it after a fatal line, and that never returns if the disk is full.
  const destination = {
    [pino.symbols.needsMetadataGsym]: true,
    lastLevel: 0,
    write(line: string) {
      for (const sink of sinks) if (this.lastLevel >= sink.threshold) sink.write(line);
    },
  };
  const logger = pino(
    {
      level: pino.levels.labels[Math.min(...sinks.map((sink) => sink.threshold))] ?? "silent",
      base: undefined,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
      serializers: { error: pino.stdSerializers.err },
    },
    destination,
  );
  logger.on("level-change", (level, _value, _previous, _previousValue, changedLogger) => {
    if (changedLogger === logger) for (const sink of sinks) sink.threshold = getLevelValue(level);
  });
  return logger;
}
