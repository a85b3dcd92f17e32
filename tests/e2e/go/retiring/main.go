// Retiring is the example's RPC service on grpc-go, Twirp and Connect, and Twirp's own client.
//
// Usage: retiring grpc|twirp|connect|twirp-client PORT
//
// A server refuses the action that RETIRED names, and prints a line for each call. The client reads
// a variant from each line, and prints how its call ended.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strings"

	"connectrpc.com/connect"
	"github.com/twitchtv/twirp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	adload "sordino.test/peers/adload"
)

const refusal = "unknown action"

func refuses(request *adload.DecideRequest) bool {
	fmt.Println(request.PolicyVariant, len(request.Posteriors))
	for _, posterior := range request.Posteriors {
		if strings.EqualFold(posterior.Action.String(), os.Getenv("RETIRED")) {
			return true
		}
	}
	return false
}

// Only Decide is ever called.
type twirpServer struct{ adload.AdLoad }

func (twirpServer) Decide(_ context.Context, request *adload.DecideRequest) (*adload.Decision, error) {
	if refuses(request) {
		return nil, twirp.InvalidArgumentError("posteriors", refusal)
	}
	return &adload.Decision{}, nil
}

func overConnect(_ context.Context, request *connect.Request[adload.DecideRequest]) (*connect.Response[adload.Decision], error) {
	if refuses(request.Msg) {
		return nil, connect.NewError(connect.CodeInvalidArgument, errors.New(refusal))
	}
	return connect.NewResponse(&adload.Decision{}), nil
}

func overGRPC(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
	var request adload.DecideRequest
	if err := decode(&request); err != nil {
		return nil, err
	}
	if refuses(&request) {
		return nil, status.Error(codes.InvalidArgument, refusal)
	}
	return &adload.Decision{}, nil
}

func serveGRPC(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	methods := []grpc.MethodDesc{{MethodName: "Decide", Handler: overGRPC}}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "ads.v1.AdLoad", Methods: methods}, nil)
	return server.Serve(listener)
}

func call(address string) {
	client := adload.NewAdLoadProtobufClient("http://"+address, &http.Client{})
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		_, err := client.Decide(context.Background(), &adload.DecideRequest{PolicyVariant: lines.Text()})
		fmt.Println(err)
	}
}

func main() {
	address := "127.0.0.1:" + os.Args[2]
	switch os.Args[1] {
	case "grpc":
		log.Fatal(serveGRPC(address))
	case "twirp":
		log.Fatal(http.ListenAndServe(address, adload.NewAdLoadServer(twirpServer{})))
	case "connect":
		log.Fatal(http.ListenAndServe(address, connect.NewUnaryHandler("/ads.v1.AdLoad/Decide", overConnect)))
	default:
		call(address)
	}
}
