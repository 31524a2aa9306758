// The page asks through the same protocols as any client. All text goes in as text, never as HTML.
const MODEL = "v2/models/model";
const byId = (id) => document.getElementById(id);
let messages = [];
let talking = new AbortController();

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function call(path, body, signal) {
  const token = byId("token").value.trim();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { headers, signal, ...(body && { method: "POST", body: JSON.stringify(body) }) });
  if (response.ok) return response;
  if (response.status === 401) {
    byId("login").hidden = false;
    throw new Error(token ? "That is not the server's token." : "");
  }
  const { error } = await response.json();
  throw new Error(error.message ?? error);
}

function guarded(action) {
  return async (event) => {
    event?.preventDefault();
    byId("problem").textContent = "";
    byId("send").disabled = true;
    try {
      await action();
    } catch (error) {
      if (error.name !== "AbortError") byId("problem").textContent = error.message;
    } finally {
      byId("send").disabled = false;
    }
  };
}

function field(label, control) {
  byId("fields").append(element("label", {}, label, control));
  return control;
}

const area = (label, placeholder = "") => field(label, element("textarea", { rows: 4, required: true, placeholder }));
const strings = (name, value) => ({ name, datatype: "BYTES", shape: [1], data: [value] });

// Each adds its fields, and gives a function that makes the request's input from them.
const forms = {
  image() {
    const chooser = field("Image", element("input", { type: "file", accept: "image/*", required: true }));
    const preview = element("img", { alt: "The chosen image", hidden: true });
    byId("fields").append(preview);
    chooser.onchange = () => {
      URL.revokeObjectURL(preview.src);
      preview.hidden = !chooser.files.length;
      if (chooser.files.length) preview.src = URL.createObjectURL(chooser.files[0]);
    };
    return () =>
      new Promise((resolve, reject) => {
        const reader = new FileReader();
        reader.onload = () => resolve(strings("image", reader.result.split(",").pop()));
        reader.onerror = () => reject(reader.error);
        reader.readAsDataURL(chooser.files[0]);
      });
  },
  text() {
    const text = area("Text");
    return () => strings("text", text.value);
  },
  row({ columns, categories = {} }) {
    const cells = columns.map((column, place) => {
      const cell = field(column, element("input"));
      if (Object.hasOwn(categories, column)) {
        const options = categories[column].map((value) => element("option", { value }));
        byId("fields").append(element("datalist", { id: `categories-${place}` }, ...options));
        cell.setAttribute("list", `categories-${place}`);
      }
      return [column, cell];
    });
    return () => strings("row", JSON.stringify(Object.fromEntries(cells.map(([name, cell]) => [name, cell.value]))));
  },
  rows({ columns }, shape) {
    const example = JSON.stringify(Object.fromEntries(columns.map((column) => [column, 0])));
    const rows = area(`The last ${shape[0]} rows as JSON, oldest first`, `[${example}, …]`);
    return () => strings("rows", rows.value);
  },
  x(_facts, shape) {
    const numbers = area(`${shape.join(" × ")} numbers, with commas or spaces between them`);
    return () => {
      const data = numbers.value.split(/[\s,[\]]+/).filter(Boolean).map(Number);
      return { name: "x", datatype: "FP32", shape: [1, ...shape], data };
    };
  },
};

function describe({ task }, round) {
  byId("about").textContent = `${task.replace("_", " ")}, round ${round}`;
}

async function infer(input, facts) {
  byId("answer").replaceChildren();
  const { outputs, parameters } = await (await call(`${MODEL}/infer`, { inputs: [input] })).json();
  describe(facts, parameters.round);
  byId("problem").textContent = parameters.warning ?? "";
  for (const { name, data } of outputs) {
    if (name === "probabilities") {
      const likeliest = data.map((chance, place) => [facts.classes[place], chance]).sort((a, b) => b[1] - a[1]);
      const rows = likeliest.slice(0, 10).map(([label, chance]) => {
        const cells = [label, element("progress", { value: chance }), `${(100 * chance).toFixed(1)}%`];
        return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
      });
      byId("answer").append(element("table", {}, ...rows));
    } else {
      const values = name === "labels" ? JSON.parse(data[0]) : data;
      const shown = values.map((value) => (typeof value === "number" ? Number(value.toPrecision(7)) : value));
      byId("answer").append(element("p", {}, `${name}: `, element("strong", {}, shown.join(", ") || "none")));
    }
  }
}

function said(who, text) {
  const words = element("span", { className: who.toLowerCase() }, text);
  byId("talk").append(element("p", {}, element("b", {}, who), words));
  return words;
}

async function reply(box) {
  const asked = [...messages, { role: "user", content: box.value }];
  const response = await call("v1/chat/completions", { messages: asked, stream: true }, talking.signal);
  said("You", box.value);
  box.value = "";
  const answer = said("Model", "");
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const events = (rest + read.value).split("\n\n");
    rest = events.pop();
    for (const event of events.filter((one) => one !== "data: [DONE]")) {
      const { error, choices } = JSON.parse(event.slice("data: ".length));
      if (error) throw new Error(error.message);
      answer.append(choices[0].delta.content ?? "");
    }
  }
  messages = [...asked, { role: "assistant", content: answer.textContent }];
}

async function start() {
  const { inputs, parameters: facts } = await (await call(MODEL)).json();
  describe(facts, facts.round);
  byId("fields").replaceChildren();
  if (inputs.some(({ name }) => name === "messages")) {
    const box = area("Message");
    byId("sample").onsubmit = guarded(() => reply(box));
    byId("afresh").hidden = false;
  } else {
    const input = forms[inputs[0].name](facts, inputs.at(-1).shape.slice(1));
    byId("sample").onsubmit = guarded(async () => infer(await input(), facts));
  }
  byId("login").hidden = true;
  byId("sample").hidden = false;
}

byId("afresh").onclick = () => {
  talking.abort();
  talking = new AbortController();
  messages = [];
  byId("talk").replaceChildren();
  byId("problem").textContent = "";
};
byId("login").onsubmit = guarded(start);
guarded(start)();
