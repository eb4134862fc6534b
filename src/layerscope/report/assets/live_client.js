// Talking to the server.
const GONE = "The server has gone away. Start `layerscope serve` again, and open the address that it prints in this tab: your text is kept.";

// A refusal of what was asked, as opposed to a server that is gone or does not answer this page.
class Refusal extends Error {}

// Addresses are relative, so that the page works under a proxy's path. The token comes from the page's
// own address. It is in no cookie, since a browser would send that to every port of this machine.
function serverAddress(path, query = {}) {
  return `${path}?${new URLSearchParams({ ...query, token: new URLSearchParams(location.search).get("token") })}`;
}

async function fetched(path, query, options) {
  const { launch } = document.getElementById("live").dataset;
  const response = await fetch(serverAddress(path, { ...query, launch }), options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(GONE);
  });
  if (response.ok) return response;
  // The server was started again, perhaps with another model. A reload keeps the view and the text.
  if (response.status === 409) location.reload();
  const message = (await response.json().catch(() => ({}))).message ?? `The server refused that (${response.status}).`;
  throw [400, 413].includes(response.status) ? new Refusal(message) : new Error(message);
}

// Posts a request, and hands on its events. `onEvent` is never called once `signal` has stopped it.
async function stream(route, body, onEvent, signal = null) {
  const text = JSON.stringify(body, (_, value) => value?.toWellFormed?.() ?? value);
  const response = await fetched(`api/${route}`, {}, { method: "POST", headers: { "content-type": "application/json" }, body: text, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    signal?.throwIfAborted();
    if (done) throw new Error(GONE);
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const event of lines.map((line) => JSON.parse(line))) {
      if (event.event === "done") return;
      // On this page typed text is never taken for offsets, so the library's advice would not help.
      if (event.event === "error") throw new Refusal(event.message.replace("Name one by its offsets.", "Select the one that you mean, or type more of its words."));
      if (event.event === "cancelled") throw new Error("That request was cancelled. Ask once more.");
      onEvent(event);
    }
  }
}

// The page has one request for its view at a time, and a newer one ends the older.
function client() {
  const page = crypto.randomUUID();
  let controller = new AbortController();

  function stop() {
    controller.abort();
    controller = new AbortController();
    return controller.signal;
  }

  return { stop, ask: (route, body, onEvent, signal) => stream(route, { ...body, page }, onEvent, signal) };
}

// What this tab keeps over a reload. A full store costs only that.
const kept = {
  read: (name) => JSON.parse(sessionStorage.getItem(name)),
  write(name, value) {
    try {
      sessionStorage.setItem(name, JSON.stringify(value));
    } catch {
      sessionStorage.removeItem(name);
    }
  },
};
