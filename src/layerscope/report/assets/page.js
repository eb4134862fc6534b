// The page itself: it builds each component in its place, and keeps their state in the address.
const COMPONENTS = { heatmaps, mapChooser, explorer, singleExample };
let [part, published] = ["", false];
const address = addressBar(state, restore);
const mounted = [...document.querySelectorAll("[data-component]")].map((place) => {
  const component = COMPONENTS[place.dataset.component](JSON.parse(place.textContent), (how) => {
    part = place.closest("section")?.id ?? "";
    return address.changed(how);
  });
  place.replaceChildren(component.element);
  return component;
});

function state() {
  return Object.assign({ at: part, published }, ...mounted.map((component) => component.state?.()));
}

function restore(view, scroll) {
  // A short link names only an example, as a pin's does, or only a part of the page.
  part = view.at ?? (view.example ? "explorer" : Object.keys(view).find((name) => document.getElementById(name)) ?? "");
  published = Boolean(view.published);
  for (const each of document.querySelectorAll(".show-published")) each.checked = published;
  document.body.classList.toggle("with-published", published);
  for (const component of mounted) component.restore?.(view);
  if (scroll) document.getElementById(part)?.scrollIntoView();
}

// All the switches of the published figures act as one.
document.addEventListener("change", ({ target }) => {
  if (!target.matches(".show-published")) return;
  restore({ ...state(), at: target.closest("section")?.id, published: target.checked }, false);
  address.changed("moved");
});

document.addEventListener("click", (event) => {
  const [link, saving] = ["nav a", "[data-save]"].map((each) => event.target.closest(each));
  if (link) {
    event.preventDefault();
    part = link.getAttribute("href").slice(1);
    address.changed("moved");
    document.getElementById(part).focus({ preventScroll: true });
    document.getElementById(part).scrollIntoView();
  } else if (saving?.dataset.text) download(saving.dataset.save, JSON.parse(saving.dataset.text), "text/plain");
  else if (saving) downloadPicture(saving.dataset.save, saving.closest("figure").querySelector("svg"));
});

tooltip(document.getElementById("tip"), document.querySelector("main"));
address.follow();
