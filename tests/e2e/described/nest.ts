// Prints the description that NestJS generates for a small decision service.
import { Body, Controller, Module, Post } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import * as swagger from "@nestjs/swagger";

class Posterior {
  @swagger.ApiProperty({ minimum: 0, exclusiveMinimum: true }) alpha!: number;
  @swagger.ApiProperty({ minimum: 0, exclusiveMinimum: true }) beta!: number;
}

@swagger.ApiExtraModels(Posterior)
class Request {
  @swagger.ApiProperty() policy_variant!: string;
  @swagger.ApiPropertyOptional({
    type: "object",
    nullable: true,
    additionalProperties: { $ref: swagger.getSchemaPath(Posterior) },
  })
  posteriors?: Record<string, Posterior>;
}

class Decision {
  @swagger.ApiProperty({ enum: ["no_ad", "pod_1"] }) action!: string;
}

@Controller("v1")
class Ads {
  @Post("decide")
  @swagger.ApiCreatedResponse({ type: Decision })
  decide(@Body() request: Request): Decision {
    return { action: request.posteriors ? "pod_1" : "no_ad" };
  }
}

@Module({ controllers: [Ads] })
class App {}

NestFactory.create(App, { logger: false }).then((app) => {
  const config = new swagger.DocumentBuilder().addServer("/ads").build();
  console.log(JSON.stringify(swagger.SwaggerModule.createDocument(app, config)));
});
