"""Everything that speaks to RabbitMQ. No other package imports pika."""
