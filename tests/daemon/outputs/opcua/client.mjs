// Executes one JSON request for each line of standard input with node-opcua, and prints the result.
import { createInterface } from "node:readline";
import {
  AttributeIds, ClientMonitoredItem, MessageSecurityMode, OPCUAClient, SecurityPolicy,
  TimestampsToReturn, constructEventFilter,
} from "node-opcua-client";
import { OPCUACertificateManager } from "node-opcua-certificate-manager";

const EVENT_FIELDS = ["SourceName", "Severity", "Message"];
const certificateManager = new OPCUACertificateManager({
  rootFolder: process.argv[2],
  automaticallyAcceptUnknownCertificate: true,
});
const notifications = [];
let client, session, namespace;
const toNodeId = (id) => (id.startsWith("i=") || id.startsWith("ns=") ? id : `ns=${namespace};s=${id}`);
const toResult = (data) => ({ value: data.value.value, status: data.statusCode.name });

const handlers = {
  async connect(url, mode) {
    await client?.disconnect();
    client = OPCUAClient.create({
      applicationName: "test-client",
      clientCertificateManager: certificateManager,
      connectionStrategy: { maxRetry: 0 },
      endpointMustExist: false,
      securityMode: MessageSecurityMode[mode],
      securityPolicy: mode === "None" ? SecurityPolicy.None : SecurityPolicy.Basic256Sha256,
    });
    await client.connect(url);
    session = await client.createSession();
    namespace = (await session.readNamespaceArray()).indexOf("urn:motord");
    return namespace;
  },
  async browse(id) {
    const { references } = await session.browse(toNodeId(id));
    return Object.fromEntries(references.map((item) => [item.browseName.name, item.nodeId.toString()]));
  },
  read: async (id) => toResult(await session.read({ nodeId: toNodeId(id), attributeId: AttributeIds.Value })),
  async write(id, value) {
    const data = { value: { dataType: "Int32", value } };
    return (await session.write({ nodeId: toNodeId(id), attributeId: AttributeIds.Value, value: data })).name;
  },
  async subscribe(ids, notifierIds) {
    const subscription = await session.createSubscription2({ requestedPublishingInterval: 50, publishingEnabled: true });
    const monitorItem = (id, attributeId, options, convert) =>
      new Promise((resolve, reject) => {
        const item = ClientMonitoredItem.create(
          subscription, { nodeId: toNodeId(id), attributeId }, { queueSize: 100, ...options }, TimestampsToReturn.Both,
        );
        item.on("changed", (data) => notifications.push({ id, ...convert(data) }));
        item.on("initialized", resolve).on("err", reject);
      });
    const filter = constructEventFilter([...EVENT_FIELDS, `${namespace}:Fault`, `${namespace}:Active`]);
    for (const id of ids) await monitorItem(id, AttributeIds.Value, {}, toResult);
    for (const id of notifierIds) {
      await monitorItem(id, AttributeIds.EventNotifier, { filter }, (fields) => ({ event: fields.map((f) => f.value) }));
    }
  },
  getNotifications: () => notifications,
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...parameters] = JSON.parse(line);
  let reply;
  try {
    reply = { result: (await handlers[name](...parameters)) ?? null };
  } catch (error) {
    reply = { error: String(error.message ?? error) };
  }
  console.log(`reply ${JSON.stringify(reply)}`);
}
process.exit();
