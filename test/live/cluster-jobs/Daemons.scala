// Inside Spark's package, because SecurityManager is private to it.
package org.apache.spark.fixtures

import java.util.ArrayList

import scala.io.StdIn
import scala.reflect.ClassTag

import org.apache.spark.{SecurityManager, SparkConf}
import org.apache.spark.deploy.master._
import org.apache.spark.network.TransportContext
import org.apache.spark.network.crypto.AuthServerBootstrap
import org.apache.spark.network.netty.SparkTransportConf
import org.apache.spark.network.server.TransportServerBootstrap
import org.apache.spark.network.shuffle.ExternalBlockHandler
import org.apache.spark.serializer.Serializer

/** Keeps a Master on standby until a line arrives on its standard input. */
class ManualElection(conf: SparkConf, serializer: Serializer)
    extends StandaloneRecoveryModeFactory(conf, serializer) {

  def createPersistenceEngine(): PersistenceEngine = new PersistenceEngine {
    def persist(name: String, value: Object): Unit = ()
    def unpersist(name: String): Unit = ()
    def read[T: ClassTag](prefix: String): Seq[T] = Nil
  }

  def createLeaderElectionAgent(master: LeaderElectable): LeaderElectionAgent = {
    new Thread(() => if (StdIn.readLine() == "lead") master.electedLeader()).start()
    new LeaderElectionAgent { val masterInstance: LeaderElectable = master }
  }
}

object ShuffleService {
  def main(args: Array[String]): Unit = {
    val conf = new SparkConf()
    val transport = SparkTransportConf.fromSparkConf(conf, "shuffle", 1)
    val security = new SecurityManager(conf)
    val bootstraps = new ArrayList[TransportServerBootstrap]()
    if (security.isAuthenticationEnabled()) bootstraps.add(new AuthServerBootstrap(transport, security))
    val context = new TransportContext(transport, new ExternalBlockHandler(transport, null))
    println(s"shuffle service on ${context.createServer("127.0.0.1", 0, bootstraps).getPort}")
    Thread.currentThread().join()
  }
}
