// Saving text and pictures as files.

// The apostrophe keeps a spreadsheet from running the cell as a formula.
const csvText = (text) => `"${text.replace(/^(?=[=+\-@＝＋－＠].)/s, "'").replaceAll('"', '""')}"`;

function download(name, content, type) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

// A copy of a picture that needs no page around it. It is black on white, under the lines of `title`.
function standalone(picture, title) {
  const FONT = "'DejaVu Sans', sans-serif";
  const copy = picture.cloneNode(true);
  const [shown, copied] = [picture, copy].map((each) => [...each.querySelectorAll("*")]);
  copied.forEach((each, index) => {
    // A transparent circle only carries a tooltip, and some viewers would draw it black.
    if (getComputedStyle(shown[index]).display === "none" || each.matches("circle[fill=transparent]")) each.remove();
    if (each.style.fontFamily) each.style.fontFamily = FONT;
    // Older viewers know only this form of a reference.
    if (each.hasAttribute("href")) each.setAttributeNS("http://www.w3.org/1999/xlink", "xlink:href", each.getAttribute("href"));
    each.removeAttributeNS(null, "href");
  });
  const { x, y, width, height } = picture.viewBox.baseVal;
  const lines = title.flatMap((line) => line.match(/\S.{0,45}(?=\s|$)|\S{46}/gu) ?? []);
  const [size, above] = [width / 30, lines.length ? (1.4 * lines.length + 0.6) * (width / 30) : 0];
  copy.prepend(svg("rect", { x, y: y - above, width, height: height + above, fill: "#fff" }));
  copy.append(...lines.map((line, index) =>
    svg("text", { x: x + width / 2, y: y - above + 1.4 * size * (index + 1), "font-size": size, "text-anchor": "middle" }, line)));
  return fill(copy, {
    viewBox: `${x} ${y - above} ${width} ${height + above}`, width: 720, height: Math.round((720 * (height + above)) / width),
    color: "#000", "font-family": FONT, "stroke-linejoin": "round",
  }, []);
}

// The name ends in .svg or .png.
async function downloadPicture(name, picture, title = []) {
  const PIXELS_A_UNIT = 2;
  // XML allows no control characters, and a user's text may hold some.
  const markup = new XMLSerializer().serializeToString(standalone(picture, title)).replace(/[\0-\x08\v\f\x0e-\x1f]/g, "");
  if (name.endsWith(".svg")) return download(name, markup, "image/svg+xml");
  const image = html("img", { src: `data:image/svg+xml,${encodeURIComponent(markup)}` });
  await image.decode();
  const canvas = html("canvas", { width: PIXELS_A_UNIT * image.width, height: PIXELS_A_UNIT * image.height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((png) => download(name, png, "image/png"));
}

// The buttons that save a picture which the page draws itself. `title` gives its lines when it is saved.
const pictureButtons = (name, picture, title) => ["svg", "png"].flatMap((ending) =>
  [button({ class: "link" }, () => downloadPicture(`${name}.${ending}`, picture, title()), ending.toUpperCase()), " "]);
