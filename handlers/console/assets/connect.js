// Ready-made settings for each engine, for this server's address.

import { busy, el, note, section } from "./dom.js";

function settingsFor(url, signIn) {
  const only = (line) => (signIn ? [line] : []);
  return {
    Spark: [
      "spark-sql --packages org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
      "spark.sql.extensions=org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
      "spark.sql.catalog.rc=org.apache.iceberg.spark.SparkCatalog",
      "spark.sql.catalog.rc.type=rest",
      `spark.sql.catalog.rc.uri=${url}`,
      ...only("spark.sql.catalog.rc.credential=CLIENT_ID:SECRET"),
      "spark.sql.catalog.rc.header.X-Iceberg-Access-Delegation=vended-credentials",
    ].join(" \\\n  --conf "),
    PyIceberg: [
      "from pyiceberg.catalog import load_catalog\n",
      'catalog = load_catalog("rc", **{',
      `    "uri": "${url}",`,
      ...only('    "credential": "CLIENT_ID:SECRET",'),
      '    "scan-planning-mode": "server",',
      "})",
    ].join("\n"),
    DuckDB: [
      `ATTACH 'warehouse' AS rc (TYPE iceberg, ENDPOINT '${url}', REMOVE_FILES_ON_DELETE false,`,
      signIn ? `  CLIENT_ID 'CLIENT_ID', CLIENT_SECRET 'SECRET', OAUTH2_SERVER_URI '${url}/v1/oauth/tokens');` : "  AUTHORIZATION_TYPE 'none');",
      "-- DuckDB writes to a sorted table only with this; the compactor sorts its files later.",
      "SET unsafe_iceberg_ignore_sort_order = true;",
    ].join("\n"),
    "Trino (not tested)": [
      "connector.name=iceberg",
      "iceberg.catalog.type=rest",
      `iceberg.rest-catalog.uri=${url}`,
      ...only("iceberg.rest-catalog.security=OAUTH2\niceberg.rest-catalog.oauth2.credential=CLIENT_ID:SECRET"),
      "iceberg.rest-catalog.vended-credentials-enabled=true",
      "fs.native-s3.enabled=true",
    ].join("\n"),
  };
}

export function connectPage(signIn) {
  const url = new URL(".", location.href).href.replace(/\/$/, "");
  return [el("h1", {}, "Connect an engine"), Object.entries(settingsFor(url, signIn)).map(([engine, settings]) => {
    const [shown, output] = [el("pre", { tabindex: 0 }, settings), el("div", { "aria-live": "polite" })];
    async function copy() {
      getSelection().selectAllChildren(shown);
      // Browsers offer the clipboard only on HTTPS and localhost.
      await navigator.clipboard?.writeText(settings);
      return note(navigator.clipboard ? "Copied." : "Selected: press Ctrl+C.");
    }
    return section(engine, shown, el("button", { "aria-label": `Copy the settings for ${engine}`, onclick: (event) => busy(event.target, output, copy) }, "Copy"), output);
  })];
}
