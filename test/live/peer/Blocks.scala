package flintwire.live

import java.io.{ByteArrayOutputStream, File}
import java.nio.ByteBuffer
import java.nio.charset.StandardCharsets.UTF_8
import java.security.MessageDigest
import java.util.concurrent.{CompletableFuture, TimeUnit}

import scala.collection.JavaConverters._

import org.apache.spark.network.TransportContext
import org.apache.spark.network.buffer.{FileSegmentManagedBuffer, ManagedBuffer, NioManagedBuffer}
import org.apache.spark.network.client._
import org.apache.spark.network.server.{NoOpRpcHandler, OneForOneStreamManager, RpcHandler, StreamManager}
import org.apache.spark.network.util.{MapConfigProvider, TransportConf}

/**
 * Spark's bare transport. An RPC lists file paths, a line each, and is answered with the id of a
 * stream that has them as its chunks. An upload is answered with "META SIZE SHA256".
 */
object Blocks {
  private val Host = "127.0.0.1"
  private val conf = new TransportConf("shuffle", MapConfigProvider.EMPTY)
  private lazy val clients = new TransportContext(conf, new NoOpRpcHandler).createClientFactory()

  def checksum(bytes: Array[Byte]): String =
    s"${bytes.length} " + MessageDigest.getInstance("SHA-256").digest(bytes).map("%02x".format(_)).mkString

  private def text(buffer: ByteBuffer): String = UTF_8.decode(buffer).toString
  private def utf8(text: String): ByteBuffer = ByteBuffer.wrap(text.getBytes(UTF_8))

  private def bytesOf(buffer: ByteBuffer): Array[Byte] = {
    val bytes = new Array[Byte](buffer.remaining)
    buffer.get(bytes)
    bytes
  }

  private def fileBuffer(path: String): ManagedBuffer =
    new FileSegmentManagedBuffer(conf, new File(path), 0, new File(path).length)

  private class Collector(label: String, result: CompletableFuture[String]) extends StreamCallbackWithID {
    private val received = new ByteArrayOutputStream
    override def getID: String = label
    override def onData(id: String, data: ByteBuffer): Unit = received.write(bytesOf(data))
    override def onComplete(id: String): Unit = result.complete(checksum(received.toByteArray))
    override def onFailure(id: String, cause: Throwable): Unit = result.completeExceptionally(cause)
    override def getCompletionResponse: ByteBuffer = utf8(s"$label ${result.get}")
  }

  private object Handler extends RpcHandler {
    private val streams = new OneForOneStreamManager
    override def getStreamManager: StreamManager = streams

    override def receive(client: TransportClient, paths: ByteBuffer, callback: RpcResponseCallback): Unit = {
      val chunks = text(paths).split("\n").iterator.map(fileBuffer)
      callback.onSuccess(utf8(streams.registerStream("app", chunks.asJava, client.getChannel).toString))
    }

    override def receiveStream(client: TransportClient, meta: ByteBuffer, callback: RpcResponseCallback) =
      new Collector(text(meta), new CompletableFuture[String])
  }

  def serve(): Int = new TransportContext(conf, Handler).createServer(Host, 0, new java.util.ArrayList).getPort

  private def call(port: Int)(start: (TransportClient, CompletableFuture[String]) => Unit): String = {
    val result = new CompletableFuture[String]
    start(clients.createClient(Host, port), result)
    result.get(60, TimeUnit.SECONDS)
  }

  private def completing(result: CompletableFuture[String]) = new RpcResponseCallback {
    override def onSuccess(response: ByteBuffer): Unit = result.complete(text(response))
    override def onFailure(cause: Throwable): Unit = result.completeExceptionally(cause)
  }

  def register(port: Int, paths: Seq[String]): String =
    call(port)((client, result) => client.sendRpc(utf8(paths.mkString("\n")), completing(result)))

  def fetchChunk(port: Int, streamId: Long, index: Int): String = call(port) { (client, result) =>
    client.fetchChunk(streamId, index, new ChunkReceivedCallback {
      override def onSuccess(index: Int, chunk: ManagedBuffer): Unit =
        result.complete(checksum(bytesOf(chunk.nioByteBuffer)))
      override def onFailure(index: Int, cause: Throwable): Unit = result.completeExceptionally(cause)
    })
  }

  def stream(port: Int, streamId: String): String =
    call(port)((client, result) => client.stream(streamId, new Collector(streamId, result)))

  def upload(port: Int, meta: String, path: String): String = call(port) { (client, result) =>
    client.uploadStream(new NioManagedBuffer(utf8(meta)), fileBuffer(path), completing(result))
  }
}
