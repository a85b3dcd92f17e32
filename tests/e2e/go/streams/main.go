// Streams has both ends of streaming calls, on connect-go and grpc-go. All of it speaks only HTTP/2.
//
// Usage: streams connect-server|grpc-server|connect-unary|connect-duplex|grpc-sparse|grpc-hurried PORT
//
// Each client prints a line for each answer, or for each error's code.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

type text = wrapperspb.StringValue

func onlyHTTP2() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}

func serveConnect(address string) error {
	once := func(_ context.Context, request *connect.Request[text]) (*connect.Response[text], error) {
		return connect.NewResponse(request.Msg), nil
	}
	each := func(_ context.Context, stream *connect.BidiStream[text, text]) error {
		for {
			message, err := stream.Receive()
			if err != nil {
				return nil
			}
			if err := stream.Send(message); err != nil {
				return err
			}
		}
	}
	routes := http.NewServeMux()
	routes.Handle("/t.Echo/Once", connect.NewUnaryHandler("/t.Echo/Once", once))
	routes.Handle("/t.Echo/Each", connect.NewBidiStreamHandler("/t.Echo/Each", each))
	server := http.Server{Addr: address, Handler: routes, Protocols: onlyHTTP2()}
	return server.ListenAndServe()
}

func connectClient(url string) *connect.Client[text, text] {
	return connect.NewClient[text, text](&http.Client{Transport: &http.Transport{Protocols: onlyHTTP2()}}, url)
}

func callUnary(ctx context.Context, address string) error {
	answer, err := connectClient("http://"+address+"/t.Echo/Once").CallUnary(ctx, connect.NewRequest(&text{Value: "one"}))
	if err == nil {
		fmt.Println(answer.Msg.Value)
	}
	return err
}

// callDuplex sends each message only once the one before has come back.
func callDuplex(ctx context.Context, address string) error {
	stream := connectClient("http://" + address + "/t.Echo/Each").CallBidiStream(ctx)
	for _, word := range []string{"one", "two", "three"} {
		if err := stream.Send(&text{Value: word}); err != nil {
			return err
		}
		answer, err := stream.Receive()
		if err != nil {
			return err
		}
		fmt.Println(answer.Value)
	}
	return stream.CloseRequest()
}

// serveGRPC stops gracefully at the start of a sparse stream. It answers any other call too late.
func serveGRPC(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	var server *grpc.Server
	server = grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		if method, _ := grpc.MethodFromServerStream(stream); method != "/t.Events/Sparse" {
			time.Sleep(100 * time.Millisecond)
			return stream.SendMsg(&text{})
		}
		go server.GracefulStop()
		for range 16 {
			time.Sleep(250 * time.Millisecond)
			if err := stream.SendMsg(&text{Value: "event"}); err != nil {
				return err
			}
		}
		return nil
	}))
	return server.Serve(listener)
}

func channel(address string) *grpc.ClientConn {
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	return connection
}

func callSparse(ctx context.Context, address string) error {
	stream, err := channel(address).NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/t.Events/Sparse")
	if err != nil {
		return err
	}
	if err := stream.SendMsg(&text{}); err != nil {
		return err
	}
	var event text
	for stream.RecvMsg(&event) == nil {
		fmt.Println(event.Value)
	}
	return nil
}

func callHurried(ctx context.Context, address string) error {
	connection := channel(address)
	for range 100 {
		hurried, cancel := context.WithTimeout(ctx, 30*time.Millisecond)
		fmt.Println(status.Code(connection.Invoke(hurried, "/t.Events/Slow", &text{}, &text{})))
		cancel()
	}
	return nil
}

func run(role, address string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	switch role {
	case "connect-server":
		return serveConnect(address)
	case "grpc-server":
		return serveGRPC(address)
	case "connect-unary":
		return callUnary(ctx, address)
	case "connect-duplex":
		return callDuplex(ctx, address)
	case "grpc-sparse":
		return callSparse(ctx, address)
	case "grpc-hurried":
		return callHurried(ctx, address)
	}
	return fmt.Errorf("no role is called %s", role)
}

func main() {
	if err := run(os.Args[1], "127.0.0.1:"+os.Args[2]); err != nil {
		log.Fatal(err)
	}
}
