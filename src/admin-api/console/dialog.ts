import { createButton, el, createNotice, renderChildren, type Child } from "./dom.ts";
import { formatError } from "./format.ts";

export interface DialogOptions {
  readonly title: string;
  readonly body: readonly Child[];
  /** Undefined for an informational dialog. */
  readonly action?: { readonly label: string; readonly isDangerous?: boolean; run(): Promise<unknown> };
}

/** If the action fails, the dialog stays open and shows the error. Cancel has the focus unless `body` has an input. */
export function showDialog({ title, body, action }: DialogOptions): void {
  const errorContainer = el("div");
  const confirmButton =
    action && el("button", { class: action.isDangerous ? "danger solid" : "solid" }, action.label);
  const cancelButton = createButton(action ? "Cancel" : "Close", () => dialog.close());
  const form = el(
    "form",
    {},
    el("h2", {}, title),
    ...body,
    errorContainer,
    el("div", { class: "actions" }, cancelButton, confirmButton),
  );
  const dialog = el("dialog", { "aria-label": title }, form);
  form.onsubmit = (event) => {
    event.preventDefault();
    if (!confirmButton) return;
    confirmButton.disabled = true;
    action.run().then(
      () => dialog.close(),
      (error: unknown) => {
        renderChildren(errorContainer, createNotice("bad", formatError(error)));
        confirmButton.disabled = false;
      },
    );
  };
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

export function showErrorDialog(title: string, error: unknown): void {
  showDialog({ title, body: [createNotice("bad", formatError(error))] });
}

export function createField(label: string, input: HTMLElement): HTMLElement {
  return el("label", { class: "field" }, el("span", {}, label), input);
}
