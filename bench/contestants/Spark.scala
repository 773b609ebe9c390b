package org.apache.spark.bench

import java.io.File
import java.net.URI
import java.nio.ByteBuffer
import java.util.concurrent.ConcurrentLinkedQueue
import java.util.concurrent.atomic.AtomicLong
import scala.concurrent.{Await, ExecutionContext, Future, Promise}
import scala.concurrent.duration._
import scala.io.Source
import scala.jdk.CollectionConverters._

import org.apache.spark.{SecurityManager, SparkConf}
import org.apache.spark.network.client.{StreamCallback, TransportClient}
import org.apache.spark.rpc._

@SerialVersionUID(1L)
case class TaskStatus(
  taskId: Int, executorId: String, host: String, state: String, progress: Double, speculative: Boolean)

object Common {
  val Host = "127.0.0.1"

  def createEnv(clientMode: Boolean): RpcEnv = {
    val conf = new SparkConf()
    RpcEnv.create("bench", Host, Host, 0, conf, new SecurityManager(conf), 0, clientMode)
  }

  /** Answers each line of standard input. A failure, or the end of the input, ends the JVM. */
  def answerCommands(answer: String => Any): Unit =
    try Source.stdin.getLines().foreach(line => println(s"answer ${answer(line)}"))
    catch { case failure: Throwable => failure.printStackTrace() }
    finally System.exit(0)
}

/** Serves the echo and the sink, and each file whose path it is told. */
object Server {
  def main(args: Array[String]): Unit = {
    val env = Common.createEnv(clientMode = false)
    env.setupEndpoint("echo", new ThreadSafeRpcEndpoint {
      val rpcEnv = env
      override def receiveAndReply(context: RpcCallContext) = { case message => context.reply(message) }
    })
    env.setupEndpoint("sink", new ThreadSafeRpcEndpoint {
      val rpcEnv = env
      var received = 0L
      override def receive = { case _ => received += 1 }
      override def receiveAndReply(context: RpcCallContext) = { case _ => context.reply(received) }
    })
    println(s"listening on ${env.address.port}")
    Common.answerCommands(path => env.fileServer.addFile(new File(path)))
  }
}

/** The twin of children/load.ts. */
object Client {
  // Each next call is made on the thread that got the reply, with no hop to a pool.
  implicit val sameThread: ExecutionContext = ExecutionContext.parasitic
  val SendsPerBatch = 1000

  class Connection(val server: RpcAddress) {
    val env = Common.createEnv(clientMode = true)
    val echo = env.setupEndpointRef(server, "echo")
    val sink = env.setupEndpointRef(server, "sink")
  }

  var connections = Vector.empty[Connection]

  val states = Vector("LAUNCHING", "RUNNING", "FINISHED", "FAILED")
  val messages: Map[String, Vector[AnyRef]] = Map(
    "string" -> Vector.tabulate(1024)(i => (s"message $i " * 8).take(64)),
    "object" -> Vector.tabulate(1024) { i =>
      TaskStatus(100000 + i, s"executor-${i % 200}", s"10.0.3.${i % 50}", states(i % 4), (i + 0.5) / 1024, i % 3 == 0)
    },
    "binary" -> Vector.tabulate(8)(i => (s"block $i " * (1 << 17)).getBytes))

  def main(args: Array[String]): Unit = Common.answerCommands(_.split(" ") match {
    case Array("connect", port, count) => connect(RpcAddress(Common.Host, port.toInt), count.toInt)
    case Array("drive", "send", batches, seconds) => driveSends(batches.toInt, seconds.toDouble)
    case Array("drive", kind, inFlight, seconds) => driveAsks(messages(kind), inFlight.toInt, seconds.toDouble)
    case Array("pace", kind, perSecond, seconds) => paceAsks(messages(kind), perSecond.toDouble, seconds.toDouble)
    case Array("channel", uri, size) => timed(readChannel(uri, new Verifier(size.toLong)))
    case Array("stream", uri, size) => timed(readStream(uri, new Verifier(size.toLong)))
  })

  def connect(server: RpcAddress, count: Int): Unit = {
    connections.drop(count).foreach(_.env.shutdown())
    connections = connections.take(count) ++ Vector.fill(count - connections.size)(new Connection(server))
  }

  def timed(work: => Unit): Double = {
    val start = System.nanoTime()
    work
    (System.nanoTime() - start) / 1e9
  }

  def repeatUntil(deadline: Deadline)(step: => Future[Unit]): Future[Unit] =
    step.flatMap(_ => if (deadline.isOverdue()) Future.unit else repeatUntil(deadline)(step))

  def driveAsks(pool: Vector[AnyRef], inFlight: Int, seconds: Double): String = {
    val calls = new AtomicLong
    val nanos = new ConcurrentLinkedQueue[Long]
    val timeEvery = if (connections.size * inFlight > 16) 17 else 1
    def ask(echo: RpcEndpointRef): Future[Unit] = {
      val call = calls.getAndIncrement()
      val message = pool((call % pool.size).toInt)
      val start = System.nanoTime()
      echo.ask[AnyRef](message).map { reply =>
        if (call % timeEvery == 0) nanos.add(System.nanoTime() - start)
        require(java.util.Objects.deepEquals(message, reply), "A reply differs from its message")
      }
    }
    val elapsed = timed {
      val deadline = seconds.seconds.fromNow
      val lanes = for (c <- connections; _ <- 1 to inFlight) yield repeatUntil(deadline)(ask(c.echo))
      lanes.foreach(Await.result(_, (seconds + 60).seconds))
    }
    s"""{"calls":$calls,"seconds":$elapsed,"latency":${latencyOf(nanos.asScala.toVector)}}"""
  }

  def paceAsks(pool: Vector[AnyRef], perSecond: Double, seconds: Double): String = {
    val start = System.nanoTime()
    val calls = Vector.tabulate((perSecond * seconds).ceil.toInt) { call =>
      while (call > (System.nanoTime() - start) / 1e9 * perSecond) Thread.sleep(1)
      val message = pool(call % pool.size)
      val sentAt = System.nanoTime()
      connections.head.echo.ask[AnyRef](message).map { reply =>
        require(java.util.Objects.deepEquals(message, reply), "A reply differs from its message")
        System.nanoTime() - sentAt
      }
    }
    latencyOf(calls.map(Await.result(_, 60.seconds)))
  }

  def latencyOf(nanos: Vector[Long]): String = {
    val sorted = nanos.sorted
    def micros(fraction: Double) = sorted(((sorted.size - 1) * fraction).round.toInt) / 1e3
    s"""{"p50Us":${micros(0.5)},"p99Us":${micros(0.99)}}"""
  }

  def driveSends(batchesInFlight: Int, seconds: Double): String = {
    val sink = connections.head.sink
    val pool = messages("string")
    val before = sink.askSync[Long]("count")
    var sent = 0L
    val elapsed = timed {
      val deadline = seconds.seconds.fromNow
      val receipts = scala.collection.mutable.Queue.empty[Future[Long]]
      while (deadline.hasTimeLeft()) {
        for (i <- 0 until SendsPerBatch) sink.send(pool(i))
        sent += SendsPerBatch
        receipts.enqueue(sink.ask[Long]("count"))
        if (receipts.size == batchesInFlight) Await.result(receipts.dequeue(), 60.seconds)
      }
      require(sink.askSync[Long]("count") == before + sent, "Some sends were not handled")
    }
    s"""{"calls":$sent,"seconds":$elapsed}"""
  }

  /** The twin of children/pattern.ts, for a file without a hole. */
  class Verifier(size: Long) {
    private var offset = 0L

    def take(chunk: ByteBuffer): Unit = if (chunk.hasRemaining) {
      require(chunk.get(chunk.position()) == (offset % 251).toByte, s"Wrong byte at $offset")
      offset += chunk.remaining()
      require(chunk.get(chunk.limit() - 1) == ((offset - 1) % 251).toByte, s"Wrong byte before $offset")
    }

    def end(): Unit = require(offset == size, s"Got $offset of $size bytes")
  }

  def readChannel(uri: String, verifier: Verifier): Unit = {
    val channel = connections.head.env.openChannel(uri)
    val buffer = ByteBuffer.allocateDirect(1 << 20)
    while (channel.read(buffer.clear()) >= 0) verifier.take(buffer.flip())
    channel.close()
    verifier.end()
  }

  def readStream(uri: String, verifier: Verifier): Unit = {
    val done = Promise[Unit]()
    val env = connections.head.env
    // NettyRpcEnv is private to its package.
    val createClient = env.getClass.getMethod("createClient", classOf[RpcAddress])
    val client = createClient.invoke(env, connections.head.server).asInstanceOf[TransportClient]
    client.stream(new URI(uri).getPath, new StreamCallback {
      def onData(id: String, chunk: ByteBuffer): Unit = verifier.take(chunk)
      def onComplete(id: String): Unit = done.success(())
      def onFailure(id: String, cause: Throwable): Unit = done.tryFailure(cause)
    })
    Await.result(done.future, 100.seconds)
    verifier.end()
  }
}

/** A driver that finishes at once, so that a Master has a status to give. */
object EmptyJob {
  def main(args: Array[String]): Unit = ()
}
