// Talking to the server. This page has one request at a time, and a newer one ends the older.
const GONE = "The server has gone away. Your text is kept: start `layerscope serve` again, and ask once more.";

async function fetched(address, options) {
  const response = await fetch(address, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error(GONE);
  });
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).message ?? `The server refused that (${response.status}).`);
  return response;
}

function client() {
  const page = crypto.randomUUID();
  let controller = new AbortController();

  function stop() {
    controller.abort();
    controller = new AbortController();
    return controller.signal;
  }

  // `onEvent` is never called for a request that has been stopped.
  async function ask(route, body, signal, onEvent) {
    const text = JSON.stringify({ ...body, page }, (_, value) => value?.toWellFormed?.() ?? value);
    const response = await fetched(`/api/${route}`, { method: "POST", headers: { "content-type": "application/json" }, body: text, signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (;;) {
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      signal.throwIfAborted();
      if (done) throw new Error(GONE);
      const lines = (rest + value).split("\n");
      rest = lines.pop();
      for (const event of lines.map((line) => JSON.parse(line))) {
        if (event.event === "done") return;
        if (event.event === "error") throw new Error(event.message);
        if (event.event === "cancelled") throw new Error("That request was cancelled. Ask once more.");
        onEvent(event);
      }
    }
  }

  return { stop, ask };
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
