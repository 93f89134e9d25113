import { sendRequest, hasHttpStatus, setLogin, getSignedInUser } from "./api.ts";
import { showDialog, createField } from "./dialog.ts";
import { createButton, el, createNotice } from "./dom.ts";
import { formatError } from "./format.ts";

/** Dispatched on `window`, so that the current page is recreated with the new credentials. */
export const LOGIN_CHANGED_EVENT = "loginchange";

export function createSignInButton(): HTMLElement {
  const user = getSignedInUser();
  if (user === undefined) return createButton("Sign in", showSignInDialog);
  return createButton(`Sign out ${user}`, () => {
    setLogin(undefined);
    dispatchEvent(new Event(LOGIN_CHANGED_EVENT));
  });
}

/** Shows why a request failed, or a sign-in button if the request needs credentials. */
export function createErrorNotice(error: unknown, hasUsers: boolean): HTMLElement {
  if (!hasUsers || !hasHttpStatus(error, 401)) return createNotice("bad", formatError(error));
  return createNotice(
    "quiet",
    "This page requires a login. ",
    createButton("Sign in", showSignInDialog, { class: "solid" }),
  );
}

function showSignInDialog(): void {
  const user = el("input", { autocomplete: "username", required: true, autocapitalize: "none" });
  const password = el("input", { type: "password", autocomplete: "current-password", required: true });
  const run = async () => {
    setLogin({ user: user.value, password: password.value });
    try {
      await sendRequest("/v1/user");
    } catch (error) {
      setLogin(undefined);
      throw error;
    }
    dispatchEvent(new Event(LOGIN_CHANGED_EVENT));
  };
  showDialog({
    title: "Sign in",
    body: [createField("User", user), createField("Password", password)],
    action: { label: "Sign in", run },
  });
}
