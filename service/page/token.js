// Says when names are hidden from this browser, and takes the token that shows them.

import { changeView } from "./address.js";
import { byId, setText } from "./dom.js";
import { storedToken, storeToken } from "./service.js";

/** @import { Overview } from "./types.js" */

const form = byId("privacy", HTMLFormElement);
const field = byId("token", HTMLInputElement);
const forgetButton = byId("forget-token", HTMLButtonElement);

/** @param {Overview} overview */
export function showPrivacy({ shows_users: showsUsers, takes_tokens: takesTokens }) {
  const hasToken = storedToken() !== "";
  let advice = "To see that, open this page through an ssh tunnel to the service's machine.";
  if (takesTokens) advice = hasToken ? "The service does not know this token." : "";
  const message = `Who runs what is hidden from this browser. ${advice}`;

  setText(byId("privacy-message", HTMLElement), message);
  form.hidden = showsUsers;
  byId("token-entry", HTMLElement).hidden = !takesTokens;
  forgetButton.hidden = !hasToken;
}

/**
 * A reload leaves nothing on the page that the former token has let in.
 * @param {string} token
 */
function useToken(token) {
  storeToken(token);
  // This puts a search that has only just been typed into the address.
  changeView({});
  location.reload();
}

export function startToken() {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    useToken(field.value.trim());
  });
  forgetButton.addEventListener("click", () => useToken(""));
}
