import { el, renderChildren, createSvgElement } from "./dom.ts";
import { formatClockTime } from "./format.ts";
import type { ActivitySample } from "./wire.ts";

export interface ChartSettings {
  readonly title: string;
  readonly series: Partial<Record<keyof ActivitySample, string>>;
  readonly format: (value: number) => string;
}

const HEIGHT = 150;
const PLOT = { left: 52, right: 6, top: 8, bottom: HEIGHT - 20 };
const WINDOWS_MS = [60_000, 120_000, 300_000, 600_000];
/** A longer interval between samples is drawn as a gap: the node was stalled or down. */
const MAX_SAMPLE_GAP_MS = 3000;

/** A time-series line chart. The legend shows the newest values, or the values under the pointer. */
export class Chart {
  readonly element = el("section", { class: "card chart" });
  readonly #settings: ChartSettings;
  #samples: readonly ActivitySample[] = [];
  #pointerX: number | undefined;

  constructor(settings: ChartSettings) {
    this.#settings = settings;
    this.element.onpointermove = ({ clientX }) => {
      this.#pointerX = clientX - (this.element.querySelector("svg")?.getBoundingClientRect().left ?? 0);
      this.draw(this.#samples);
    };
    this.element.onpointerleave = () => {
      this.#pointerX = undefined;
      this.draw(this.#samples);
    };
    new ResizeObserver(() => requestAnimationFrame(() => this.draw(this.#samples))).observe(this.element);
  }

  draw(samples: readonly ActivitySample[]): void {
    this.#samples = samples;
    const { title, format } = this.#settings;
    const series = Object.entries(this.#settings.series) as [keyof ActivitySample, string][];
    const width = Math.max(200, this.element.querySelector("svg")?.clientWidth ?? 0);
    const endMs = samples.at(-1)?.time_ms ?? Date.now();
    const spanMs = endMs - (samples[0]?.time_ms ?? endMs);
    const windowMs = WINDOWS_MS.find((ms) => ms >= spanMs) ?? Math.max(...WINDOWS_MS);
    const visibleSamples = samples.filter((sample) => sample.time_ms >= endMs - windowMs);
    const axisMax = roundUpAxisMax(
      Math.max(1, ...visibleSamples.flatMap((sample) => series.map(([name]) => sample[name] ?? 0))),
    );
    const right = width - PLOT.right;
    const scaleX = (timeMs: number) => right - ((endMs - timeMs) / windowMs) * (right - PLOT.left);
    const scaleY = (value: number) => PLOT.bottom - (value / axisMax) * (PLOT.bottom - PLOT.top);
    const pointerX = this.#pointerX;
    const hoveredSample =
      pointerX === undefined
        ? undefined
        : visibleSamples.find((sample) => scaleX(sample.time_ms) >= pointerX);
    const current = hoveredSample ?? visibleSamples.at(-1);

    const legend = series.map(([name, label], index) => {
      const value = current?.[name] ?? null;
      return el(
        "li",
        { class: `series-${index}` },
        `${label} `,
        el("strong", {}, value === null ? "–" : format(value)),
      );
    });
    const grid = [0, axisMax / 2, axisMax].flatMap((value) => [
      createSvgElement("line", {
        class: "grid",
        x1: PLOT.left,
        x2: right,
        y1: scaleY(value),
        y2: scaleY(value),
      }),
      createSvgElement(
        "text",
        { x: PLOT.left - 6, y: scaleY(value) + 4, "text-anchor": "end" },
        value === 0 ? "0" : format(value),
      ),
    ]);
    const cursorX = hoveredSample && scaleX(hoveredSample.time_ms);
    renderChildren(
      this.element,
      el("h2", {}, title, hoveredSample && el("small", {}, formatClockTime(hoveredSample.time_ms))),
      createSvgElement(
        "svg",
        { height: HEIGHT, role: "img", "aria-label": title },
        ...grid,
        createSvgElement("text", { x: PLOT.left, y: HEIGHT - 4 }, formatClockTime(endMs - windowMs)),
        createSvgElement("text", { x: right, y: HEIGHT - 4, "text-anchor": "end" }, formatClockTime(endMs)),
        ...series
          .map(([name], index) =>
            createSvgElement("path", {
              class: `series-${index}`,
              d: buildPathData(visibleSamples, name, scaleX, scaleY),
            }),
          )
          .reverse(),
        hoveredSample &&
          createSvgElement("line", {
            class: "cursor",
            x1: cursorX,
            x2: cursorX,
            y1: PLOT.top,
            y2: PLOT.bottom,
          }),
      ),
      el("ul", { class: "legend" }, ...legend),
    );
  }
}

type Scale = (value: number) => number;

function buildPathData(
  samples: readonly ActivitySample[],
  name: keyof ActivitySample,
  scaleX: Scale,
  scaleY: Scale,
): string {
  let previousMs = -Infinity;
  const segments = samples.map((sample) => {
    const value = sample[name];
    if (value === null) return "";
    const point = `${scaleX(sample.time_ms).toFixed(1)} ${scaleY(value).toFixed(1)}`;
    const isConnected = sample.time_ms - previousMs <= MAX_SAMPLE_GAP_MS;
    previousMs = sample.time_ms;
    // The zero-length segment `h0` draws an isolated sample as a dot.
    return isConnected ? `L${point}` : `M${point}h0`;
  });
  return segments.join("");
}

/** Rounds `value` up to an axis maximum whose half is also a round number, for the middle grid line. */
function roundUpAxisMax(value: number): number {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}
