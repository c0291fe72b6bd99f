"""How mail gets from one host to another: RabbitMQ, or a wire in memory."""
