import { sendRequest, downloadFile, type RequestOptions } from "./api.ts";
import { showErrorDialog } from "./dialog.ts";
import { createButton, el, renderChildren, type Child } from "./dom.ts";
import type { PageFactory } from "./node-status-poller.ts";
import { formatBytes, formatCount, formatDuration } from "./format.ts";
import type { NodeView } from "./wire.ts";

const LOG_LEVELS = ["error", "warn", "info", "debug", "trace"];
const TRACE_KINDS = ["write", "read", "watch", "session", "cluster"];
const PROFILE_SECONDS = 10;

export const createNodePage: PageFactory = (poller, signal) => {
  const page = el("div", { class: "two-columns" });
  let isProfiling = false;

  const createRequestHandler = (path: string, options: RequestOptions) => () =>
    void sendRequest(path, options).then(
      () => poller.refresh(),
      (error: unknown) => showErrorDialog("The change was not confirmed", error),
    );
  const downloadProfile = async () => {
    isProfiling = true;
    render();
    try {
      const response = await sendRequest("/debug/pprof/profile", {
        query: { seconds: PROFILE_SECONDS },
        timeoutMs: 60_000,
      });
      downloadFile(`node-${poller.node?.id ?? ""}.cpuprofile`, await response.blob());
    } catch (error) {
      showErrorDialog("No profile was taken", error);
    }
    isProfiling = false;
  };
  const createControls = ({ log_level: currentLevel, tracing }: NodeView) => {
    const levels = LOG_LEVELS.map((level) =>
      createToggle(
        level,
        level === currentLevel,
        createRequestHandler("/v1/ctrl/log_level", { method: "PUT", query: { level } }),
      ),
    );
    const kinds = TRACE_KINDS.map((kind) => {
      const toggled = tracing.includes(kind) ? tracing.filter((other) => other !== kind) : [...tracing, kind];
      const query = { traceMask: toggled.join(",") || 0 };
      return createToggle(
        kind,
        tracing.includes(kind),
        createRequestHandler("/commands/set_trace_mask", { query }),
      );
    });
    return el(
      "section",
      { class: "card stack" },
      createControl("Log level", "Until this node restarts.", el("div", { class: "segments" }, ...levels)),
      createControl(
        "Request tracing",
        "Logs a line for each request or batch, at level info.",
        el("div", { class: "segments" }, ...kinds),
      ),
      createControl(
        "CPU profile",
        "Opens in the Performance panel of Chrome's developer tools.",
        createButton(
          isProfiling ? "Profiling…" : `Profile ${PROFILE_SECONDS} seconds`,
          () => void downloadProfile(),
          {
            disabled: isProfiling,
          },
        ),
      ),
    );
  };
  const render = () =>
    renderChildren(
      page,
      poller.node && createPropertiesCard(poller.node),
      poller.node && createControls(poller.node),
    );
  poller.subscribe(signal, render);
  return page;
};

function createToggle(label: string, isOn: boolean, onclick: () => void): HTMLElement {
  return createButton(label, onclick, { "aria-pressed": String(isOn) });
}

function createControl(title: string, help: string, widget: Child): HTMLElement {
  return el(
    "div",
    { role: "group", "aria-label": title },
    el("h2", {}, title),
    el("p", { class: "secondary-text help" }, help),
    widget,
  );
}

function createPropertiesCard({
  id,
  version,
  uptime_ms: uptimeMs,
  not_ready: notReady,
  cluster,
}: NodeView): HTMLElement {
  const properties = {
    Ready: notReady ?? "yes",
    Version: version,
    "Up for": formatDuration(uptimeMs),
    ...(cluster && {
      State: `${cluster.phase}, ${cluster.role}`,
      Cluster: `${cluster.cluster_id || "none yet"}, epoch ${cluster.epoch}`,
      "Membership version": String(cluster.membership_version),
      Applied: `${formatCount(cluster.applied_index)} of ${formatCount(cluster.commit_index)} committed`,
      "Raft log": formatBytes(cluster.log_bytes),
    }),
  };
  const links = Object.entries({
    Status: "/v1/cluster/status",
    Metrics: "/v1/metrics",
    Commands: "/commands",
  });
  return el(
    "section",
    { class: "card stack tight" },
    el("h2", {}, `Node ${id}`),
    el(
      "dl",
      { class: "property-list" },
      ...Object.entries(properties).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
    ),
    el("p", { class: "links" }, ...links.map(([label, href]) => el("a", { href }, label))),
  );
}
