import { downloadFile, pollUntilAborted } from "./api.ts";
import { showDialog } from "./dialog.ts";
import { createButton, el, createNotice, renderChildren, type Child } from "./dom.ts";
import type { NodeStatusPoller } from "./node-status-poller.ts";
import { formatBytes, formatDuration, formatError, escapeInvisible } from "./format.ts";
import { deleteRecord, readRecord, writeRecord, type StoredRecord } from "./records.ts";
import { createErrorNotice } from "./sign-in.ts";
import { detectFormat, FORMATS, HEX, type ValueFormat } from "./value-formats.ts";

const POLL_INTERVAL_MS = 1000;

/** Polls and shows one key's value. Saving an edit is conditional on the seq at which the edit began. */
export class KeyPanel {
  readonly #header = el("div", { class: "stack tight" });
  readonly #valueElement = el("pre", { tabindex: 0, "aria-label": "Value", hidden: true });
  readonly #draftInput = el("textarea", { "aria-label": "New value", spellcheck: "false", hidden: true });
  readonly #footer = el("div", { class: "stack tight" });
  readonly element = el(
    "section",
    { class: "card key-panel stack tight" },
    this.#header,
    this.#valueElement,
    this.#draftInput,
    this.#footer,
  );
  readonly #poller: NodeStatusPoller;
  readonly #key: string;
  /** Undefined before the first read, and null while the key does not exist. */
  #record: StoredRecord | null | undefined;
  #format: ValueFormat | undefined;
  #edit: { base: StoredRecord; format: ValueFormat } | undefined;
  #rendered: { record: StoredRecord; format: ValueFormat; draft: string | undefined } | undefined;
  #readError: unknown;
  #saveError: unknown;

  constructor(poller: NodeStatusPoller, key: string, signal: AbortSignal) {
    this.#poller = poller;
    this.#key = key;
    void pollUntilAborted(signal, POLL_INTERVAL_MS, () => this.#loadRecord());
  }

  get hasDraft(): boolean {
    return this.#edit !== undefined;
  }

  async #loadRecord(): Promise<void> {
    try {
      const cachedRecord = this.#record;
      const record = await readRecord(this.#key, !this.#poller.isReady, cachedRecord);
      // If another load finished in the meantime, such as after a save, this response may hold the old value.
      if (this.#record === cachedRecord) this.#record = record;
      this.#readError = undefined;
    } catch (error) {
      this.#readError = error;
    }
    this.#render();
  }

  #render(): void {
    const record = this.#record;
    const edit = this.#edit;
    if (record) this.#showValue(record, (this.#format ??= detectFormat(record.value)));
    this.#valueElement.hidden = !record || edit !== undefined;
    this.#draftInput.hidden = !edit;
    renderChildren(
      this.#header,
      el("h2", { class: "key-name" }, escapeInvisible(this.#key)),
      record && el("p", { class: "secondary-text" }, formatRecordMetadata(record)),
      record && this.#createToolbar(record),
      record === null && createNotice("quiet", "This key does not exist now."),
      this.#readError !== undefined && createErrorNotice(this.#readError, this.#poller.hasUsers),
    );
    renderChildren(this.#footer, ...(edit ? this.#createEditFooter(edit.base) : []));
  }

  #showValue(record: StoredRecord, format: ValueFormat): void {
    if (this.#rendered?.record === record && this.#rendered.format === format) return;
    const isComplete = record.value.length <= format.maxBytes;
    this.#rendered = { record, format, draft: isComplete ? format.toDraft(record.value) : undefined };
    const text = format.toDisplayText(record.value.subarray(0, format.maxBytes));
    this.#valueElement.className = format === HEX ? "hex" : "";
    renderChildren(
      this.#valueElement,
      text ?? el("em", {}, `This value cannot be shown as ${format.name}.`),
      record.value.length === 0 && text !== undefined && el("em", {}, "The value is empty."),
      !isComplete &&
        el("em", {}, `\nOnly the first ${formatBytes(format.maxBytes)} are shown. Download it to see all.`),
    );
  }

  #createToolbar(record: StoredRecord): HTMLElement {
    const isReadOnly = !this.#poller.canWrite || this.hasDraft;
    const createFormatHandler = (format: ValueFormat) => () => {
      this.#format = format;
      this.#render();
    };
    const formats = FORMATS.map((format) =>
      createButton(format.name, createFormatHandler(format), {
        "aria-pressed": String(format === this.#format),
        disabled: this.hasDraft,
      }),
    );
    return el(
      "div",
      { class: "toolbar" },
      el("div", { class: "segments", role: "group", "aria-label": "Format" }, ...formats),
      el(
        "div",
        { class: "actions" },
        createButton("Download", () =>
          downloadFile(this.#key.split("/").at(-1) || "value", new Blob([record.value])),
        ),
        createButton("Edit", () => this.#beginEdit(), {
          disabled: isReadOnly || this.#rendered?.draft === undefined,
        }),
        createButton("Delete", () => this.#confirmDelete(record), { class: "danger", disabled: isReadOnly }),
      ),
    );
  }

  #createEditFooter(base: StoredRecord): Child[] {
    const hasConflict = this.#record?.seq !== base.seq;
    return [
      el(
        "div",
        { class: "actions" },
        createButton("Discard", () => this.#endEdit()),
        createButton(`Save over seq ${base.seq}`, () => void this.#save(), {
          class: "solid",
          disabled: !this.#poller.canWrite,
        }),
      ),
      hasConflict &&
        createNotice(
          "warn",
          "This key has changed since you began. Copy your text, discard it and edit again.",
        ),
      this.#saveError !== undefined && createNotice("bad", formatError(this.#saveError)),
    ];
  }

  #beginEdit(): void {
    if (this.#rendered?.draft === undefined) return;
    this.#edit = { base: this.#rendered.record, format: this.#rendered.format };
    this.#draftInput.value = this.#rendered.draft;
    this.#render();
    this.#draftInput.focus();
  }

  #endEdit(): void {
    this.#edit = this.#saveError = undefined;
    this.#render();
  }

  async #save(): Promise<void> {
    if (!this.#edit) return;
    const { base, format } = this.#edit;
    try {
      await writeRecord(this.#key, format.parse(this.#draftInput.value, base.value), base);
      await this.#loadRecord();
      this.#endEdit();
    } catch (error) {
      this.#saveError = error;
      this.#render();
    }
  }

  #confirmDelete(record: StoredRecord): void {
    showDialog({
      title: "Delete this key?",
      body: [
        el("p", { class: "key-name" }, escapeInvisible(this.#key)),
        el("p", {}, `It is deleted only if it still has seq ${record.seq}. This cannot be undone.`),
      ],
      action: {
        label: "Delete key",
        isDangerous: true,
        run: () => deleteRecord(this.#key, record).then(() => this.#loadRecord()),
      },
    });
  }
}

function formatRecordMetadata({ seq, value, expiresAtMs, lease }: StoredRecord): string {
  const expiry = expiresAtMs !== undefined && `expires in ${formatDuration(expiresAtMs - Date.now())}`;
  return [`seq ${seq}`, formatBytes(value.length), expiry, lease !== undefined && `lease ${lease}`]
    .filter(Boolean)
    .join(" · ");
}
