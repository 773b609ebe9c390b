%% A gen_server on one node, and on another the twin of children/load.ts.
-module(bench).
-behaviour(gen_server).
-export([server/0, client/0, init/1, handle_call/3, handle_cast/2]).

-define(NODE, 'server@127.0.0.1').
-define(SERVER, {echo, ?NODE}).
-define(SENDS_PER_BATCH, 1000).

-record(task_status, {task_id, executor_id, host, state, progress, speculative}).

init(Received) -> {ok, Received}.

handle_call(count, _From, Received) -> {reply, Received, Received};
handle_call(Message, _From, Received) -> {reply, Message, Received}.

handle_cast(_Text, Received) -> {noreply, Received + 1}.

server() ->
    Options = [{spawn_opt, [{message_queue_data, off_heap}]}],
    {ok, _} = gen_server:start_link({local, echo}, ?MODULE, 0, Options),
    answer_commands().

client() ->
    true = net_kernel:connect_node(?NODE),
    answer_commands().

%% Answers each line of standard input. A failure, or the end of the input, ends the node.
answer_commands() -> answer_commands(ready).

answer_commands(Answer) ->
    io:format("answer ~s~n", [json:encode(Answer)]),
    case io:get_line("") of
        eof -> halt();
        Line ->
            [Command, Kind, Load, Millis] = string:lexemes(Line, " \n"),
            Run = maps:get(Command, #{"drive" => fun drive/3, "pace" => fun pace/3}),
            answer_commands(Run(Kind, list_to_integer(Load), list_to_integer(Millis) * 1000000))
    end.

nanos() -> erlang:monotonic_time(nanosecond).

drive("send", Batches, Duration) ->
    Texts = lists:sublist(tuple_to_list(messages("string")), ?SENDS_PER_BATCH),
    Before = gen_server:call(?SERVER, count, infinity),
    Start = nanos(),
    Calls = send_batches(Texts, Batches, Start + Duration, [], 0),
    Calls = gen_server:call(?SERVER, count, infinity) - Before,
    #{calls => Calls, seconds => (nanos() - Start) / 1.0e9};
drive(Kind, InFlight, Duration) ->
    %% A persistent term is shared, where a closure's copy would fill each lane's heap.
    persistent_term:put(messages, messages(Kind)),
    Messages = persistent_term:get(messages),
    TimeEvery = if InFlight > 16 -> 17; true -> 1 end,
    Driver = self(),
    Start = nanos(),
    Lanes = [
        spawn_link(fun() -> Driver ! {self(), lane(Messages, First, TimeEvery, Start + Duration, 0, [])} end)
     || First <- lists:seq(1, InFlight)
    ],
    {Counts, Latencies} = lists:unzip([receive {Lane, Tally} -> Tally end || Lane <- Lanes]),
    Seconds = (nanos() - Start) / 1.0e9,
    #{calls => lists:sum(Counts), seconds => Seconds, latency => latency(lists:append(Latencies))}.

pace(Kind, PerSecond, Duration) ->
    persistent_term:put(messages, messages(Kind)),
    Messages = persistent_term:get(messages),
    Driver = self(),
    Start = nanos(),
    Calls = lists:seq(0, PerSecond * Duration div 1000000000),
    Call = fun(Index) ->
        sleep_until(Start + Index * 1000000000 div PerSecond),
        SentAt = nanos(),
        spawn_link(fun() -> ask(Messages, Index), Driver ! {took, nanos() - SentAt} end)
    end,
    %% Another process sends, so that no answers pile up in its mailbox.
    spawn_link(fun() -> lists:foreach(Call, Calls) end),
    latency([receive {took, Nanos} -> Nanos end || _ <- Calls]).

sleep_until(Due) ->
    case nanos() < Due of
        true -> timer:sleep(1), sleep_until(Due);
        false -> ok
    end.

latency(Nanos) ->
    Sorted = lists:sort(Nanos),
    Micros = fun(Fraction) -> lists:nth(1 + round((length(Sorted) - 1) * Fraction), Sorted) / 1000 end,
    #{p50Us => Micros(0.5), p99Us => Micros(0.99)}.

lane(Messages, First, TimeEvery, End, Calls, Latencies) when (First + Calls) rem TimeEvery =/= 0 ->
    ask(Messages, First + Calls),
    lane(Messages, First, TimeEvery, End, Calls + 1, Latencies);
lane(Messages, First, TimeEvery, End, Calls, Latencies) ->
    SentAt = nanos(),
    ask(Messages, First + Calls),
    case nanos() of
        Now when Now >= End -> {Calls + 1, [Now - SentAt | Latencies]};
        Now -> lane(Messages, First, TimeEvery, End, Calls + 1, [Now - SentAt | Latencies])
    end.

%% The match fails unless the reply equals the message.
ask(Messages, Index) ->
    Message = element(1 + Index rem tuple_size(Messages), Messages),
    Message = gen_server:call(?SERVER, Message, infinity).

send_batches(Texts, Batches, End, [Oldest | Rest] = Receipts, Calls) when length(Receipts) =:= Batches ->
    await(Oldest),
    send_batches(Texts, Batches, End, Rest, Calls);
send_batches(Texts, Batches, End, Receipts, Calls) ->
    case nanos() < End of
        true ->
            lists:foreach(fun(Text) -> gen_server:cast(?SERVER, Text) end, Texts),
            Receipt = gen_server:send_request(?SERVER, count),
            send_batches(Texts, Batches, End, Receipts ++ [Receipt], Calls + ?SENDS_PER_BATCH);
        false ->
            lists:foreach(fun await/1, Receipts),
            Calls
    end.

await(Receipt) -> {reply, _} = gen_server:receive_response(Receipt, infinity).

%% The values of messages.ts.
messages("string") -> times(1024, fun(I) -> filled(64, text("message ~b ", I)) end);
messages("binary") -> times(8, fun(I) -> filled(1024 * 1024, text("block ~b ", I)) end);
messages("object") ->
    States = {<<"LAUNCHING">>, <<"RUNNING">>, <<"FINISHED">>, <<"FAILED">>},
    times(1024, fun(I) ->
        #task_status{
            task_id = 100000 + I,
            executor_id = text("executor-~b", I rem 200),
            host = text("10.0.3.~b", I rem 50),
            state = element(1 + I rem 4, States),
            progress = (I + 0.5) / 1024,
            speculative = I rem 3 =:= 0
        }
    end).

times(Count, Make) -> list_to_tuple(lists:map(Make, lists:seq(0, Count - 1))).
text(Format, Number) -> iolist_to_binary(io_lib:format(Format, [Number])).
filled(Size, Pattern) -> binary:copy(binary:part(binary:copy(Pattern, Size div byte_size(Pattern) + 1), 0, Size)).
