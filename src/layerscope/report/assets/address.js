// The address holds the view, so that Back, a reload and a pasted link all show the same thing.
// `state` gives the view as plain values, and `restore` shows one.
function addressBar(state, restore) {
  // A notebook's frame has no address.
  const usable = location.protocol !== "about:";
  const read = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  let lastChange = null;

  // A step to another layer, or one more typed letter, is not worth an entry in the history.
  function changed(how) {
    const given = Object.entries(state()).filter(([, value]) => value !== "" && value !== false);
    const address = `#${new URLSearchParams(given)}`;
    const entry = how === "moved" || (how === "typed" && lastChange !== "typed");
    lastChange = how;
    if (usable && address !== location.hash) history[entry ? "pushState" : "replaceState"]("seen", "", address);
    return location.href;
  }

  function follow() {
    // The browser itself scrolls back to where the reader was in a view that they have seen.
    restore(read(), history.state === null);
    lastChange = null;
    if (usable) history.replaceState("seen", "");
  }

  addEventListener("popstate", follow);
  return { changed, follow };
}
