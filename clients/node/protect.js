// Protects image files through a server, and prints a line of JSON for each.
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { parseArgs } from "node:util";

import { Client } from "./client.js";

const USAGE =
  "usage: node protect.js --out DIR [--server HOST:PORT] [--ca FILE | --allow-insecure] [--stream] IMAGE...";

async function* asStills(client, files, options) {
  for (const file of files) {
    yield await readFile(file)
      .then((encoded) => client.protect(encoded, options))
      .then(
        (result) => ({ result }),
        (error) => ({ error: { message: error.details ?? error.message } }),
      );
  }
}

async function* contents(files) {
  for (const file of files) yield await readFile(file);
}

async function saveCrops(result, prefix) {
  const faces = [];
  for (const [index, { box, status, reason, track, crop }] of (result?.faces ?? []).entries()) {
    const file = crop ? `${prefix}-${index}.jpg` : null;
    if (file) await writeFile(file, crop.encoded, { flag: "wx" });
    faces.push({ box, status, reason, track, file });
  }
  return faces;
}

async function main() {
  const { values, positionals: files } = parseArgs({
    allowPositionals: true,
    options: {
      server: { type: "string", default: "127.0.0.1:50051" },
      out: { type: "string" },
      ca: { type: "string" },
      "allow-insecure": { type: "boolean" },
      stream: { type: "boolean" },
    },
  });
  if (!values.out || !files.length) throw new Error(USAGE);
  const tls = values.ca && { ca: await readFile(values.ca) };
  const client = new Client(values.server, {
    token: process.env.SFUMATO_TOKEN,
    tls,
    allowInsecure: values["allow-insecure"],
  });
  try {
    const info = await client.info();
    console.error(`${info.bundleName} ${info.bundleVersion} on ${info.backend}`);
    await mkdir(values.out, { recursive: true });
    const options = { key: Buffer.from(process.env.SFUMATO_KEY ?? "") };
    const answers = values.stream
      ? client.stream(contents(files), options)
      : asStills(client, files, options);
    let number = 0;
    for await (const { result, error } of answers) {
      const faces = await saveCrops(result, join(values.out, String(number)));
      console.log(JSON.stringify({ input: files[number++], error: error?.message ?? null, faces }));
      if (error) process.exitCode = 1;
    }
  } finally {
    client.close();
  }
}

main().catch((error) => {
  const absent = "nothing is listening at --server: start a server with `sfumato serve`";
  console.error(error.message.includes("ECONNREFUSED") ? absent : (error.details ?? error.message));
  process.exitCode = 1;
});
