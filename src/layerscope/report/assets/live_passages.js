// The form's passages. `onChange` hears that one was added, removed or moved, and `beforeRemoving` that text is about to go.
function passageFields({ onChange, beforeRemoving }) {
  const list = html("div", { class: "given-passages" });
  let [rows, made] = [[], 0];

  function newRow(given) {
    const id = `passage-${(made += 1)}`;
    const text = html("textarea", { id, name: "context", dir: "auto", autocomplete: "off" });
    const title = html("input", { type: "text", name: "title", dir: "auto", autocomplete: "off", placeholder: "Title (optional)" });
    [title.value, text.value] = [given.title ?? "", given.text];
    const [label, mark] = [html("label", { class: "field", for: id }), html("span", { class: "gold" }, "gold")];
    const [up, down] = [button({ class: "link up" }, () => move(row, -1), "↑"), button({ class: "link down" }, () => move(row, 1), "↓")];
    const remover = button({ class: "link remove" }, () => remove(row), "Remove");
    const tools = html("span", { class: "tools" }, up, down, remover);
    const element = html("div", { class: "given" }, html("div", { class: "given-name" }, label, mark, tools), title, text);
    // The data's gold mark is about the data's text, so an edited passage has none.
    const unedited = text.value;
    const value = () => ({ title: title.value, text: text.value, isgold: text.value === unedited ? given.isgold : undefined });
    const showMark = () => (mark.hidden = rows.length < 2 || !value().isgold);
    text.oninput = showMark;

    function place(index) {
      const [several, name] = [rows.length > 1, `passage ${index + 1}`];
      label.textContent = several ? `Passage ${index + 1}` : "Passage";
      [text.rows, tools.hidden, title.hidden] = [several ? 4 : 8, !several, !several && !title.value];
      [up.disabled, down.disabled] = [index === 0, index === rows.length - 1];
      [up.ariaLabel, down.ariaLabel, remover.ariaLabel, title.ariaLabel] = [`Move ${name} up`, `Move ${name} down`, `Remove ${name}`, `The title of ${name}`];
      showMark();
    }

    const row = { element, text, up, down, value, place };
    return row;
  }

  function arrange(wanted) {
    rows = wanted;
    rows.forEach((row, index) => row.place(index));
    list.classList.toggle("several", rows.length > 1);
    list.replaceChildren(...rows.map((row) => row.element));
  }

  function change(wanted) {
    const { scrollTop } = list;
    arrange(wanted);
    list.scrollTop = scrollTop;
    onChange();
  }

  function add() {
    change([...rows, newRow({ text: "" })]);
    rows.at(-1).text.focus();
  }

  function remove(row) {
    const index = rows.indexOf(row);
    if (row.text.value) beforeRemoving();
    change(rows.filter((each) => each !== row));
    (rows[index] ?? rows.at(-1)).text.focus();
  }

  function move(row, step) {
    const others = rows.filter((each) => each !== row);
    others.splice(rows.indexOf(row) + step, 0, row);
    change(others);
    // The focus stays on the passage, so that the keyboard can move it on.
    (step < 0 ? [row.up, row.down] : [row.down, row.up]).find((each) => !each.disabled).focus();
  }

  // One passage without a title is a plain text.
  function context() {
    const passages = rows.map((row) => row.value());
    return passages.length === 1 && !passages[0].title ? passages[0].text : passages;
  }

  // Fields that already hold the text stay, and with them the reader's cursor.
  const show = (given) => rows.length && same(given, context()) || arrange(passagesOf(given).map(newRow));
  show("");
  return { element: html("div", {}, list, button({ class: "link add-passage" }, add, "Add a passage")), context, show };
}
