// One request per line: {"decode": hex} or {"encode": payload}. One JSON response per line.
const codec = require("sparkplug-payload").get("spBv1.0");
const convertLongToNumber = (key, value) => (value && value.toNumber ? value.toNumber() : value);

require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const request = JSON.parse(line);
  const response = request.encode
    ? Buffer.from(codec.encodePayload(request.encode)).toString("hex")
    : codec.decodePayload(Buffer.from(request.decode, "hex"));
  console.log(JSON.stringify(response, convertLongToNumber));
});
