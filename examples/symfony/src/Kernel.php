<?php

declare(strict_types=1);

namespace App;

use RuntimeException;
use Symfony\Bundle\FrameworkBundle\FrameworkBundle;
use Symfony\Bundle\FrameworkBundle\Kernel\MicroKernelTrait;
use Symfony\Component\DependencyInjection\Loader\Configurator\ContainerConfigurator;
use Symfony\Component\HttpKernel\Kernel as BaseKernel;
use Symfony\Component\Routing\Loader\Configurator\RoutingConfigurator;

final class Kernel extends BaseKernel
{
    use MicroKernelTrait;

    public function registerBundles(): iterable
    {
        yield new FrameworkBundle();
    }

    public function getProjectDir(): string
    {
        return dirname(__DIR__);
    }

    public function getCacheDir(): string
    {
        // The cache holds PHP code, so it must not be a folder that another user made.
        $cache = getenv('APP_CACHE_DIR') ?: sys_get_temp_dir() . '/fpm-symfony-' . posix_geteuid();
        is_dir($cache) || @mkdir($cache, 0700);
        if (lstat($cache)['uid'] !== posix_geteuid()) {
            throw new RuntimeException("$cache belongs to another user; set APP_CACHE_DIR");
        }

        return $cache;
    }

    public function getLogDir(): string
    {
        return $this->getCacheDir();
    }

    protected function configureContainer(ContainerConfigurator $container): void
    {
        $container->extension('framework', ['router' => ['utf8' => true]]);
        $container->services()
            ->set(GreetingController::class)->public()
            ->set(SecurityHeaders::class)->tag('kernel.event_listener', ['event' => 'kernel.response']);
    }

    protected function configureRoutes(RoutingConfigurator $routes): void
    {
        $routes->add('home', '/')->controller(GreetingController::class);
        $routes->add('greeting', '/hello/{name}')->controller(GreetingController::class);
    }
}
