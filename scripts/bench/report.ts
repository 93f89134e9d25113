import { computePercentile } from "./load.ts";
import type { SystemName } from "./system.ts";
import type { Workload } from "./workloads.ts";

export interface Row {
  readonly workload: Workload;
  /** One measurement per round. */
  readonly measurements: Record<SystemName, number[]>;
}

export function formatMeasurement(measurement: number, unit: Workload["unit"]): string {
  const text = measurement.toLocaleString("en-US", { maximumSignificantDigits: 3 });
  return unit === "ms" ? `${text} ms` : `${text}/s`;
}

export const computeMedian = (measurements: number[]): number | undefined =>
  measurements.length > 0 ? computePercentile(measurements, 0.5) : undefined;

/** Returns raft-meta's speedup over the system that `target.of` names. */
function computeSpeedup({ workload: { target, unit }, measurements }: Row): number | undefined {
  const ours = computeMedian(measurements["raft-meta"]);
  const peers = [measurements.etcd, ...(target?.of === "best" ? [measurements.ZooKeeper] : [])].flatMap(
    (peerMeasurements) => computeMedian(peerMeasurements) ?? [],
  );
  if (ours === undefined || peers.length === 0) return undefined;
  return Math.min(...peers.map((peer) => (unit === "ms" ? peer / ours : ours / peer)));
}

export function formatResultTable(rows: readonly Row[]): string {
  const lines = rows.map((row) => {
    const { title, unit, target } = row.workload;
    const cells = Object.values(row.measurements).map((measurements) => {
      const measurement = computeMedian(measurements);
      return measurement === undefined ? "-" : formatMeasurement(measurement, unit);
    });
    const ratio = computeSpeedup(row);
    if (ratio === undefined) return [title, ...cells, "-", "-"];
    const targetResult = target && formatTargetResult(ratio, target.ratio);
    return [title, ...cells, `${ratio.toFixed(2)}x`, targetResult ?? "-"];
  });
  return formatTable(["Work", "raft-meta", "etcd", "ZooKeeper", "Times better", "Target"], lines);
}

export function formatTargetResult(ratio: number, target: number): string {
  return `${Number(target.toFixed(2))}: ${ratio >= target ? "met" : "**missed**"}`;
}

/** Markdown, with every column but the first aligned to the right. */
export function formatTable(header: readonly string[], rows: readonly (readonly string[])[]): string {
  const alignments = header.map((_, index) => (index === 0 ? "---" : "--:"));
  return [header, alignments, ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

/** Renders the speedups as SVG bars on a logarithmic scale. A bar right of the axis means that raft-meta is faster. */
export function renderChart(rows: readonly Row[]): string {
  const [width, rowHeight, axis, perDoubling] = [880, 26, 540, 60];
  const computeX = (ratio: number): number => Math.round(axis + Math.log2(ratio) * perDoubling);
  const bars = rows.flatMap((row) => {
    const ratio = computeSpeedup(row);
    return ratio === undefined || !row.workload.target
      ? []
      : [{ ...row.workload, targetRatio: row.workload.target.ratio, ratio }];
  });
  const height = (bars.length + 2) * rowHeight;
  const shapes = bars.map(({ title, ratio, targetRatio }, index) => {
    const y = (index + 1.5) * rowHeight;
    const [left, right] = [Math.min(axis, computeX(ratio)), Math.max(axis, computeX(ratio))];
    return [
      `<text x="10" y="${y + 13}">${title.replaceAll("`", "")}</text>`,
      `<rect x="${left}" y="${y}" width="${right - left}" height="18" fill="${ratio >= targetRatio ? "#2a9d6f" : "#d9822b"}"/>`,
      `<path d="M${computeX(targetRatio)} ${y - 2}v22" stroke="#222" stroke-width="2"/>`,
      `<text x="${Math.max(right, computeX(targetRatio)) + 6}" y="${y + 13}">${ratio.toFixed(2)}x</text>`,
    ].join("");
  });
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="13">`,
    `<rect width="${width}" height="${height}" fill="#fff"/>`,
    `<text x="10" y="22" font-weight="bold">Times better than the peer (logarithmic; the black mark is the target)</text>`,
    `<path d="M${axis} 32V${height - 8}" stroke="#999"/>`,
    ...shapes,
    "</svg>\n",
  ].join("\n");
}
