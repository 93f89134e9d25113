const COUNT_FORMAT = new Intl.NumberFormat("en");
const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const formatCount = (number: number) => COUNT_FORMAT.format(number);
export const formatCompact = (number: number) => COMPACT_FORMAT.format(number);

export function pluralize(number: number, noun: string): string {
  return `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function formatBytes(size: number): string {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, size)) / 10));
  const amount = size / 1024 ** power;
  return `${amount.toFixed(power > 0 && amount < 100 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power] ?? ""}`;
}

export function formatLatency(durationMs: number): string {
  return durationMs < 1000
    ? `${Number(durationMs.toPrecision(2))} ms`
    : `${Number((durationMs / 1000).toPrecision(2))} s`;
}

export function formatDuration(durationMs: number): string {
  const seconds = Math.max(0, Math.round(durationMs / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172_800
    ? `${Math.floor(seconds / 3600)} h`
    : `${formatCount(Math.floor(seconds / 86_400))} days`;
}

export function formatClockTime(timeMs: number): string {
  return new Date(timeMs).toLocaleTimeString("en-GB");
}

/** Escapes control and format characters, which are invisible or reorder the surrounding text. */
export function escapeInvisible(name: string): string {
  return name.replace(
    /[\p{Cc}\p{Cf}]/gu,
    (character) => `\\u{${character.codePointAt(0)?.toString(16) ?? ""}}`,
  );
}

export function capitalize(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export function formatError(error: unknown): string {
  return capitalize(error instanceof Error ? error.message : String(error));
}
