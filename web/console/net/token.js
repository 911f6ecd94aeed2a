// The bearer token. It lasts as long as the tab, and a new tab gets it from one that is open.

const KEY = "muster-token";
const tabs = new BroadcastChannel(KEY);

/** It sends `change` when the token comes or goes. */
export const tokenChanges = new EventTarget();
/** Why there is none, if there was one. */
export let lossOfToken = "";

export const token = () => sessionStorage.getItem(KEY);

/** @param {string} text A token, what `scontrol token` prints, or the link of `muster web` */
export function signIn(text) {
  const found = text.trim().match(/(?:^|=)([\w.-]+)$/)?.[1];
  if (!found) return drop("That is not a token.");
  sessionStorage.setItem(KEY, found);
  lossOfToken = "";
  tokenChanges.dispatchEvent(new Event("change"));
}

/** @param {string} cause */
export function drop(cause) {
  sessionStorage.removeItem(KEY);
  lossOfToken = cause;
  tokenChanges.dispatchEvent(new Event("change"));
}

export function signOut() {
  tabs.postMessage({ dropped: token() });
  drop("");
}

/** Keeps the token of `muster web` out of the address bar, and so out of bookmarks and shared links. */
export function takeFromAddress() {
  const { hash } = location;
  if (!hash.startsWith("#token=")) return false;
  history.replaceState(null, "", "#/");
  signIn(hash);
  return true;
}

export function askOtherTabs() {
  tabs.postMessage({ wanted: true });
}

tabs.onmessage = ({ data }) => {
  if (data.wanted && token()) tabs.postMessage({ offered: token() });
  if (data.offered && !token()) signIn(data.offered);
  if (data.dropped && data.dropped === token()) drop("");
};
