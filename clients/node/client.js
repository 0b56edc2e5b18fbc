// A Sfumato client made from the contract at run time. Messages are plain objects with the
// contract's fields in camel case, and enums by name.
import { once } from "node:events";
import { isIPv4 } from "node:net";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const CONTRACT = fileURLToPath(new URL("../../protos/sfumato/v1/sfumato.proto", import.meta.url));

function isLoopback(target) {
  const host = target.replace(/:\d+$/, "").toLowerCase();
  return host === "localhost" || host === "[::1]" || (isIPv4(host) && host.startsWith("127."));
}

export class Client {
  #stub;
  #metadata = new grpc.Metadata();
  #timeoutMs;

  /**
   * `tls` holds PEM buffers: `ca`, and for mutual TLS `key` and `cert`. Without it the link is plain
   * text, which beyond loopback needs `allowInsecure`.
   */
  constructor(target, { token, tls, allowInsecure, timeoutMs = 60_000, contract = CONTRACT } = {}) {
    if (!(tls || allowInsecure || isLoopback(target))) {
      throw new Error(
        `${target} is not a loopback address, and without TLS real faces and the token would travel ` +
          "in clear: use TLS (--ca), or permit it with --allow-insecure (allowInsecure)",
      );
    }
    const definition = protoLoader.loadSync(contract, { longs: Number, enums: String, defaults: true });
    const { SfumatoService } = grpc.loadPackageDefinition(definition).sfumato.v1;
    const credentials = tls
      ? grpc.credentials.createSsl(tls.ca, tls.key, tls.cert)
      : grpc.credentials.createInsecure();
    this.#stub = new SfumatoService(target, credentials, {
      "grpc.max_receive_message_length": -1,
      // A proxy from the environment could read a plain link.
      "grpc.enable_http_proxy": tls && !isLoopback(target) ? 1 : 0,
    });
    this.#timeoutMs = timeoutMs;
    if (token) this.#metadata.set("authorization", `Bearer ${token}`);
  }

  /** With `options`, the answer has their `galleryId`. */
  info(options) {
    return this.#call("GetServerInfo", { options });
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
