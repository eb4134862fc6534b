// Choosing a column, and then one of its values.
function columnFilter(examples) {
  const valuesOf = (name) => [...new Set(examples.map((each) => each.columns[name]).filter((each) => typeof each === "string"))]
    .sort((a, b) => a.localeCompare(b, undefined, { numeric: true }));
  const names = [...new Set(examples.flatMap((each) => Object.keys(each.columns)))];
  const [column, value] = ["column", "value"].map((name) => html("select", { name, "aria-label": name, autocomplete: "off" }));
  column.append(new Option("any column", ""), ...names.map((name) => new Option(name, name)));

  function offerValues() {
    value.hidden = !column.value;
    value.replaceChildren(new Option("any value", ""), ...valuesOf(column.value).map((each) => new Option(each.slice(0, 50), each)));
  }

  column.oninput = offerValues;
  return {
    elements: names.length ? [column, value] : [],
    admits: (example) => !value.value || example.columns[column.value] === value.value,
    label: (example) => (column.value ? example.columns[column.value] : example.columns.variant),
    state: () => ({ column: column.value, value: value.value }),
    restore(view) {
      choose(column, view.column);
      offerValues();
      choose(value, view.value);
    },
  };
}
