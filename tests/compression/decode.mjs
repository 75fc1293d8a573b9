// For each .mottle file in a folder, writes beside it what the JavaScript decoder makes of it.
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { decode } from "../../mottle/formats/web/decoder.mjs";

const [folder] = process.argv.slice(2);
for (const name of readdirSync(folder).filter((each) => each.endsWith(".mottle"))) {
  const path = join(folder, name);
  try {
    const { head, count, ...columns } = await decode(readFileSync(path));
    for (const [column, values] of Object.entries(columns)) if (values) writeFileSync(`${path}.${column}`, values);
    writeFileSync(`${path}.json`, JSON.stringify({ head, count }));
  } catch (error) {
    writeFileSync(`${path}.json`, JSON.stringify({ error: error.message }));
  }
}
