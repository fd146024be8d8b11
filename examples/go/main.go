// Publishes a persistent message, waits until it is on disk, and consumes it.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	amqp "github.com/rabbitmq/amqp091-go"
)

func main() {
	url := os.Getenv("AMQP_URL")
	if url == "" {
		url = "amqp://guest:guest@localhost:5672/%2F"
	}
	if err := run(url); err != nil {
		log.Fatal(err)
	}
}

func run(url string) error {
	connection, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	defer connection.Close()
	channel, err := connection.Channel()
	if err != nil {
		return err
	}
	const durable, autoDelete, exclusive, noWait = true, false, false, false
	queue, err := channel.QueueDeclare("greetings", durable, autoDelete, exclusive, noWait, nil)
	if err != nil {
		return err
	}

	if err := channel.Confirm(noWait); err != nil {
		return err
	}
	message := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte("hello")}
	confirm, err := channel.PublishWithDeferredConfirmWithContext(context.Background(), "", queue.Name, false, false, message)
	if err != nil {
		return err
	}
	if !confirm.Wait() {
		return errors.New("the broker did not confirm the message")
	}

	const autoAck, noLocal = false, false
	deliveries, err := channel.Consume(queue.Name, "", autoAck, exclusive, noLocal, noWait, nil)
	if err != nil {
		return err
	}
	delivery, open := <-deliveries
	if !open {
		return errors.New("the channel closed before a message came")
	}
	fmt.Printf("received: %s\n", delivery.Body)
	return delivery.Ack(false)
}
