// Runs an ES or CommonJS module. If it exports `run(input, ctx)`, hands the result to the bridge.
import { Buffer } from "node:buffer";
import Module from "node:module";
import { dirname, join, resolve } from "node:path";
import process from "node:process";
import { pathToFileURL } from "node:url";

async function ask(request) {
  const host = await Deno.connect({ transport: "unix", path: "/bridge/socket" });
  await host.writable.getWriter().write(Buffer.from(`${JSON.stringify(request)}\n`));
  const reply = await new Response(host.readable).json();
  if ("error" in reply) throw new Error(reply.error);
  return reply.value;
}

async function* walk(folder) {
  for await (const entry of Deno.readDir(join("/skill", folder))) {
    if (entry.isDirectory) yield* walk(join(folder, entry.name));
    else yield join(folder, entry.name);
  }
}

const readJson = async (path) => JSON.parse(await Deno.readTextFile(path));
const readable = (readBytes) => ({
  readBytes,
  read: async (path) => new TextDecoder().decode(await readBytes(path)),
});

const context = await readJson("/context.json");
const call = (name, input = {}) => ask({ op: "tool", name, input });
const ctx = {
  skill: context.skill,
  attachments: {
    list: async () => context.attachments.map((path) => path.slice("/attachments/".length)),
    ...readable((name) => Deno.readFile(join("/attachments", name))),
  },
  files: {
    list: async () => (await Array.fromAsync(walk(""))).sort(),
    ...readable((path) => Deno.readFile(join("/skill", path))),
  },
  workspace: {
    list: () => ask({ op: "list" }),
    ...readable(async (path) => Buffer.from(await ask({ op: "read", path }), "base64")),
    write: (path, data) => ask({ op: "write", path, data: Buffer.from(data).toString("base64") }),
    delete: (path) => ask({ op: "delete", path }),
  },
  tools: {
    ...Object.fromEntries(context.tools.map((name) => [name, (input) => call(name, input)])),
    call,
  },
  output: {
    async write(path, data) {
      const target = join("/output", path);
      await Deno.mkdir(dirname(target), { recursive: true });
      await Deno.writeFile(target, Buffer.from(data));
    },
  },
};

// As Node decides it: by the extension, and else by whether the source compiles as CommonJS.
function isCommonJs(path, source) {
  if (/\.([mc]?ts|mjs)$/i.test(path)) return false;
  try {
    new Function("exports", "require", "module", "__filename", "__dirname", source.replace(/^#!/, "//"));
    return true;
  } catch {
    return /\.cjs$/i.test(path);
  }
}

// The `node` command passes --program, since it calls no export.
const onlyProgram = Deno.args[0] === "--program";
const [given, ...args] = Deno.args.slice(onlyProgram ? 1 : 0);
if (!given || given.startsWith("-")) throw new Error("Here, node is Deno, and runs only: node FILE [ARGS]");
const script = resolve(given);
const source = await Deno.readTextFile(script);
process.argv = [process.argv[0], script, ...args];
Object.defineProperty(Deno, "args", { value: args });

let run;
if (isCommonJs(script, source)) {
  const exported = Module._load(script, null, true);
  // A program may export its main function for its tests, and has already called it.
  if (!/^#!|\brequire\.main\b|\bmodule\.parent\b|\bprocess\.argv\b/.test(source)) {
    run = exported?.default ?? exported;
    if (source.split("\n").some((line) => line.startsWith(`${run?.name}(`))) run = undefined;
  }
} else {
  const exported = await import(pathToFileURL(script).href);
  run = exported.default;
  const isProgram = onlyProgram || /^#!|\bprocess\.argv\b|\bDeno\.args\b/.test(source);
  const meantToRun = "run" in exported || /^export default\b/m.test(source);
  if (typeof run !== "function" && meantToRun && !isProgram) {
    throw new Error("The script must `export default` a function.");
  }
}
// Any other module is a command-line program, and loading it has run it.
if (typeof run === "function" && !onlyProgram) {
  const value = await run(await readJson("/input.json"), ctx);
  await ask({ op: "result", value: value ?? null });
  Deno.exit(0);
}
