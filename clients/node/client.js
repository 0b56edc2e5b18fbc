// A Sfumato client made from the contract at run time. Messages are plain objects with the
// contract's fields in camel case, and enums by name.
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const CONTRACT = fileURLToPath(new URL("../../protos/sfumato/v1/sfumato.proto", import.meta.url));

export class Client {
  #stub;
  #metadata = new grpc.Metadata();
  #timeoutMs;

  /** `tls` holds PEM buffers: `ca`, and for mutual TLS `key` and `cert`. Without it, plain text. */
  constructor(target, { token, tls, timeoutMs = 60_000, contract = CONTRACT } = {}) {
    const definition = protoLoader.loadSync(contract, { longs: Number, enums: String, defaults: true });
    const { SfumatoService } = grpc.loadPackageDefinition(definition).sfumato.v1;
    const credentials = tls
      ? grpc.credentials.createSsl(tls.ca, tls.key, tls.cert)
      : grpc.credentials.createInsecure();
    this.#stub = new SfumatoService(target, credentials, { "grpc.max_receive_message_length": -1 });
    this.#timeoutMs = timeoutMs;
    if (token) this.#metadata.set("authorization", `Bearer ${token}`);
  }

  info() {
    return this.#call("GetServerInfo", {});
  }

  /** Protects the bytes of one image file. */
  async protect(encoded, options = {}) {
    return (await this.#call("Protect", { image: { encoded }, options })).result;
  }

  /** Yields one response for each image file's bytes in `frames`, in order. It does not reconnect. */
  async *stream(frames, options = {}, settings = {}) {
    const call = this.#stub.ProtectStream(this.#metadata);
    let sourceError;
    const send = async () => {
      let frameId = 0;
      for await (const encoded of frames) {
        const opening = frameId === 0 ? { options, settings } : {};
        const request = { image: { encoded }, frameId: frameId++, ...opening };
        if (call.destroyed) return;
        if (!call.write(request)) await once(call, "drain");
      }
    };
    send()
      .catch((error) => (sourceError = error))
      .finally(() => call.end());
    try {
      yield* call;
    } finally {
      call.on("error", () => {}).cancel();
    }
    if (sourceError) throw sourceError;
  }

  close() {
    this.#stub.close();
  }

  #call(method, request) {
    const deadline = Date.now() + this.#timeoutMs;
    return promisify(this.#stub[method]).call(this.#stub, request, this.#metadata, { deadline });
  }
}
