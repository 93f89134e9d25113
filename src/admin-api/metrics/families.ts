import type { LatencyHistogram } from "../../metrics/request-counters.ts";

export type Labels = Record<string, string | number>;

export interface Sample {
  readonly value: number;
  readonly labels: Labels;
  readonly metricName?: string;
}

/** A metric as plain data, in the Prometheus client's JSON form. A counter's name comes without `_total`. */
export interface MetricFamily {
  readonly name: string;
  readonly help: string;
  readonly type: "gauge" | "counter" | "histogram";
  readonly values: readonly Sample[];
}

/** `undefined` produces no sample, rather than a placeholder value. */
type MetricValues = number | boolean | undefined | readonly Sample[];

export interface Distribution {
  readonly labels: Labels;
  /** Pairs of an upper bound and the cumulative count of observations up to that bound. */
  readonly buckets: readonly (readonly [number, number])[];
  readonly count: number;
  readonly sum: number;
}

export function createGauge(name: string, help: string, values: MetricValues): MetricFamily {
  return { name, help, type: "gauge", values: toSamples(values) };
}

export function createCounter(name: string, help: string, values: MetricValues): MetricFamily {
  return { name, help, type: "counter", values: toSamples(values) };
}

export function createHistogram(
  name: string,
  help: string,
  distributions: readonly Distribution[],
): MetricFamily {
  const values = distributions.flatMap(({ labels, buckets, count, sum }) => [
    ...[...buckets, ["+Inf", count] as const].map(([le, value]) => ({
      metricName: `${name}_bucket`,
      labels: { ...labels, le },
      value,
    })),
    { metricName: `${name}_sum`, labels, value: sum },
    { metricName: `${name}_count`, labels, value: count },
  ]);
  return { name, help, type: "histogram", values };
}

export function addNamePrefix(prefix: string, families: readonly MetricFamily[]): MetricFamily[] {
  return families.map((family) => ({
    ...family,
    name: prefix + family.name,
    values: family.values.map((sample) =>
      sample.metricName === undefined ? sample : { ...sample, metricName: prefix + sample.metricName },
    ),
  }));
}

/** Sums `histograms`, which must have the same bounds. Values are in milliseconds. */
export function toDistribution(...histograms: LatencyHistogram[]): Distribution {
  const sumField = (getField: (histogram: LatencyHistogram) => number) =>
    histograms.reduce((sum, histogram) => sum + getField(histogram), 0);
  let cumulativeCount = 0;
  return {
    labels: {},
    buckets: (histograms[0]?.boundsMs ?? []).map((bound, index) => [
      bound,
      (cumulativeCount += sumField(({ buckets }) => buckets[index] ?? 0)),
    ]),
    count: sumField(({ count }) => count),
    sum: sumField(({ totalMs }) => totalMs),
  };
}

export function filterBounds(
  distribution: Distribution,
  shouldKeep: (bound: number) => boolean,
): Distribution {
  return { ...distribution, buckets: distribution.buckets.filter(([bound]) => shouldKeep(bound)) };
}

/** Keeps the bounds whose first digit is 1, 2 or 5, which is enough resolution for a dashboard. */
export function keepCoarseBounds(distribution: Distribution): Distribution {
  return filterBounds(distribution, (bound) => /^[125]/.test(bound.toExponential()));
}

export function convertToSeconds({ labels, buckets, count, sum }: Distribution): Distribution {
  return {
    labels,
    buckets: buckets.map(([ms, cumulativeCount]) => [ms / 1000, cumulativeCount]),
    count,
    sum: sum / 1000,
  };
}

function toSamples(values: MetricValues): readonly Sample[] {
  if (values === undefined) return [];
  return typeof values === "object" ? values : [{ value: Number(values), labels: {} }];
}
