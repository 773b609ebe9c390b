// Spark's RPC classes are private to its own packages.
package org.apache.spark.rpc.netty

import java.util.concurrent.{CompletableFuture, TimeUnit}

import scala.concurrent.ExecutionContext.Implicits.global
import scala.util.{Failure, Success}

import flintwire.live.Values
import org.apache.spark.SparkException
import org.apache.spark.rpc._

/** The endpoints that every env of the peer hosts. What they see is printed as "event ENV ...". */
class Endpoints(id: String, env: RpcEnv) {
  private def report(event: String): Unit = println(s"event $id $event")

  private def replying(name: String)(handler: RpcCallContext => PartialFunction[Any, Unit]): RpcEndpointRef =
    env.setupEndpoint(name, new ThreadSafeRpcEndpoint {
      override val rpcEnv: RpcEnv = env
      override def receiveAndReply(context: RpcCallContext) = handler(context)
      override def onError(cause: Throwable): Unit = report(s"error $name $cause")
    })

  val echo: RpcEndpointRef = env.setupEndpoint("echo", new ThreadSafeRpcEndpoint {
    override val rpcEnv: RpcEnv = env
    override def receive = { case message => report(s"received ${Values.describe(message)}") }
    override def receiveAndReply(context: RpcCallContext) = { case message => context.reply(message) }
    override def onConnected(peer: RpcAddress): Unit = report(s"connected $peer")
    override def onDisconnected(peer: RpcAddress): Unit = report(s"disconnected $peer")
    override def onNetworkError(cause: Throwable, peer: RpcAddress): Unit = report(s"networkError $peer $cause")
  })

  replying("values") { context => {
    case "ref" => context.reply(echo)
    case "null" => context.reply(null)
    case name: String => context.reply(Values.byName(name))
    case List(name: String, value) => context.reply(Values.same(Values.byName(name), value))
  } }

  replying("failing") { context => {
    case "throw" => throw new IllegalStateException("boom", new java.io.IOException("root cause"))
    case "sendFailure" => context.sendFailure(new SparkException("refused"))
    case "unserializable" => context.reply(new Object)
  } }

  replying("slow") { context => {
    case ms: Int => CompletableFuture.delayedExecutor(ms, TimeUnit.MILLISECONDS).execute(() => context.reply(ms))
    case "never" => report("waiting")
  } }

  replying("callback") { context => {
    case ref: RpcEndpointRef => ref.ask[Any]("ping").onComplete {
      case Success(reply) => context.reply(reply)
      case Failure(cause) => context.sendFailure(cause)
    }
  } }

  private val stoppable: RpcEndpointRef = replying("stoppable") { context => {
    case "stop" => env.stop(stoppable); context.reply(true)
  } }
}
