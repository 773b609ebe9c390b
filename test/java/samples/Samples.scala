// Records samples/scala-2.12.json and scala-2.13.json. With JARS as Spark 3's or Spark 4's jars folder:
//   java -cp "$JARS/*" scala.tools.nsc.Main -usejavacp -d "$OUT" Samples.scala
//   java -cp "$JARS/*:$OUT" demo.Samples > scala-2.13.json
package demo

import java.io.{ByteArrayOutputStream, ObjectOutputStream}
import java.lang.reflect.{InvocationHandler, Method, Proxy}
import java.util.{Arrays, Collections => JC}
import java.{util => ju}
import scala.collection.{immutable => im, mutable => mu}

@SerialVersionUID(6L) object Colour extends Enumeration { val Red, Green, Blue = Value }
@SerialVersionUID(1L) case object Stop
@SerialVersionUID(2L) case class Inner(id: Int, label: String)
@SerialVersionUID(3L) case class Flat(
    z: Boolean, b: Byte, c: Char, s: Short, i: Int, j: Long, f: Float, d: Double, text: String)
@SerialVersionUID(4L) case class Rich(
    inner: Inner, maybe: Option[Long], nothing: Option[String], seq: Seq[Inner], set: Set[Short],
    map: Map[String, Double], ints: Array[Int], inners: Array[Inner], bytes: Array[Byte], pair: (Int, Long),
    colour: Colour.Value, date: ju.Date, any: Any, boxed: Integer, absent: String)
@SerialVersionUID(5L) class Handler extends InvocationHandler with Serializable {
  def invoke(proxy: AnyRef, method: Method, args: Array[AnyRef]): AnyRef = method.getName
}

object Samples {
  val abc = Arrays.asList("a", "b", "c")
  val pairs = Seq("a" -> 1, "b" -> 2, "c" -> 3)
  def filled[M <: ju.Map[String, Int]](map: M): M = { pairs.foreach { case (k, v) => map.put(k, v) }; map }

  // "list.", "set." and "map." samples hold a, b, c (mapped to 1, 2, 3); "empty" ones hold nothing.
  val all: Seq[(String, Any)] = Seq(
    "list.Queue" -> im.Queue("a").enqueue("b").enqueue("c"),
    "list.Vector.prepended" -> ("a" +: Vector("b", "c")),
    "list.Vector.sliced" -> Vector("x", "a", "b", "c", "y").slice(1, 4),
    "list.ListBuffer" -> mu.ListBuffer("a", "b", "c"),
    "list.mutable.Queue" -> mu.Queue("a", "b", "c"),
    "list.mutable.ArraySeq" -> mu.ArraySeq("a", "b", "c"),
    "list.Arrays.asList" -> abc,
    "list.ArrayDeque" -> new ju.ArrayDeque(abc),
    "list.PriorityQueue" -> new ju.PriorityQueue(abc),
    "list.java.Vector" -> new ju.Vector(abc),
    "list.CopyOnWriteArrayList" -> new ju.concurrent.CopyOnWriteArrayList(abc),
    "list.ConcurrentLinkedQueue" -> new ju.concurrent.ConcurrentLinkedQueue(abc),
    "list.LinkedBlockingQueue" -> new ju.concurrent.LinkedBlockingQueue(abc),
    "list.List.of" -> ju.List.copyOf(abc),
    "list.unmodifiable" -> JC.unmodifiableList(abc),
    "list.synchronized" -> JC.synchronizedList(abc),
    "set.TreeSet" -> im.TreeSet("a", "b", "c"),
    "set.ListSet" -> im.ListSet("a", "b", "c"),
    "set.mutable.LinkedHashSet" -> mu.LinkedHashSet("a", "b", "c"),
    "set.mutable.TreeSet" -> mu.TreeSet("a", "b", "c"),
    "set.java.TreeSet" -> new ju.TreeSet(abc),
    "set.java.LinkedHashSet" -> new ju.LinkedHashSet(abc),
    "set.Set.of" -> ju.Set.copyOf(abc),
    "set.unmodifiable" -> JC.unmodifiableSet(new ju.HashSet(abc)),
    "map.TreeMap" -> im.TreeMap(pairs: _*),
    "map.ListMap" -> im.ListMap(pairs: _*),
    "map.withDefault" -> Map(pairs: _*).withDefaultValue(0),
    "map.mutable.LinkedHashMap" -> mu.LinkedHashMap(pairs: _*),
    "map.mutable.TreeMap" -> mu.TreeMap(pairs: _*),
    "map.mutable.withDefault" -> mu.Map(pairs: _*).withDefaultValue(0),
    "map.java.TreeMap" -> filled(new ju.TreeMap[String, Int]),
    "map.Hashtable" -> filled(new ju.Hashtable[String, Int]),
    "map.IdentityHashMap" -> filled(new ju.IdentityHashMap[String, Int]),
    "map.ConcurrentHashMap" -> filled(new ju.concurrent.ConcurrentHashMap[String, Int]),
    "map.Map.of" -> ju.Map.copyOf[String, Int](filled(new ju.HashMap[String, Int])),
    "map.unmodifiable" -> JC.unmodifiableMap[String, Int](filled(new ju.HashMap[String, Int])),
    "emptyList.Queue" -> im.Queue.empty,
    "emptyList.ListBuffer" -> mu.ListBuffer.empty,
    "emptyList.Range" -> (3 until 3),
    "emptyList.Collections" -> JC.emptyList(),
    "emptySet.ListSet" -> im.ListSet.empty,
    "emptySet.Collections" -> JC.emptySet(),
    "emptyMap.ListMap" -> im.ListMap.empty,
    "emptyMap.Collections" -> JC.emptyMap(),
    "singletons" -> List(JC.singletonList("a"), JC.singleton("a"), JC.singletonMap("a", 1)),
    "longVector" -> (0 until 70).toVector.updated(40, -1).drop(3),
    "descendingRange" -> (9 to 3 by -3),
    "wrappedInts" -> Array(1, 2).toSeq,
    "wrappedBytes" -> Array[Byte](1, -2).toSeq,
    "specializedPairs" -> Map(1 -> 2L, 2 -> 3L, 3 -> 4L, 4 -> 5L, 5 -> 6L),
    "tuple10" -> ((1, 2, 3, 4, 5, 6, 7, 8, 9, 10)),
    "timestamp" -> new java.sql.Timestamp(1700000000123L),
    "proxy" -> Proxy.newProxyInstance(getClass.getClassLoader, Array(classOf[Runnable]), new Handler),
    "stop" -> Stop,
    "flat" -> Flat(true, -1, '\u20ac', -2, -3, -4L, 1.5f, 0.1, "t"),
    "rich" -> Rich(Inner(1, "one"), Some(2L), None, Vector(Inner(2, "two")), Set(3), Map("k" -> 1.0),
      Array(4, 5), Array(Inner(3, "three")), Array(6), (7, 8L), Colour.Green, new ju.Date(9), Stop, 10, null))

  def hex(value: Any): String = {
    val bytes = new ByteArrayOutputStream
    val out = new ObjectOutputStream(bytes)
    out.writeObject(value)
    out.close()
    bytes.toByteArray.map("%02x".format(_)).mkString
  }

  def main(args: Array[String]): Unit =
    println(all.map { case (name, value) => s"""  "$name": "${hex(value)}"""" }.mkString("{\n", ",\n", "\n}"))
}
